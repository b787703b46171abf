load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load("@rules_cc//cc:defs.bzl", "cc_library", "cc_toolchain")
load(":cuda.bzl", "NCCL", "TORCH_CUDA_LIBS")
load(":paths.bzl", "ABSL_LIBS", "PREFIX")

package(default_visibility = ["//visibility:public"])

exports_files([
    "bin/protoc",
    "bin/grpc_cpp_plugin",
])

cc_toolchain_config(
    name = "config",
    abi_libc_version = "2.28",
    abi_version = "gcc",
    compile_flags = [
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-missing-field-initializers",  # Designated initialisers leave fields at their defaults on purpose.
        "-fno-omit-frame-pointer",
        "-DNDEBUG",  # Must match the prebuilt Abseil in every mode.
        "-DPROTOBUF_USE_DLLS",
        "-isystem" + PREFIX + "/include",
        "-isystem" + PREFIX + "/include/torch/csrc/api/include",
    ],
    compiler = "gcc",
    cpu = "k8",
    cxx_builtin_include_directories = [PREFIX],
    cxx_flags = ["-std=c++20"],
    dbg_compile_flags = ["-g"],
    host_system_name = "local",
    link_flags = [
        "-fuse-ld=lld",
        "-B" + PREFIX + "/bin",
        "-L" + PREFIX + "/lib",
        "-Wl,-rpath," + PREFIX + "/lib",
        "-Wl,--as-needed",
        "-pthread",
    ],
    link_libs = [
        "-lstdc++",
        "-lm",
    ],
    opt_compile_flags = [
        "-O2",
        "-ffunction-sections",
        "-fdata-sections",
    ],
    opt_link_flags = ["-Wl,--gc-sections"],
    supports_start_end_lib = True,
    target_libc = "glibc",
    target_system_name = "local",
    tool_paths = {
        tool: PREFIX + "/bin/x86_64-conda-linux-gnu-" + tool
        for tool in "ar cpp gcc gcov ld nm objcopy objdump strip".split(" ")
    } | {"llvm-cov": "/bin/false"},
    toolchain_identifier = "conda-gcc",
    unfiltered_compile_flags = ["-fno-canonical-system-headers"],
)

filegroup(name = "none")

cc_toolchain(
    name = "cc",
    all_files = ":none",
    compiler_files = ":none",
    dwp_files = ":none",
    linker_files = ":none",
    objcopy_files = ":none",
    strip_files = ":none",
    toolchain_config = ":config",
)

toolchain(
    name = "toolchain",
    toolchain = ":cc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)

cc_library(
    name = "absl",
    linkopts = ABSL_LIBS,
)

cc_library(
    name = "protobuf",
    linkopts = ["-lprotobuf"],
    deps = [":absl"],
)

cc_library(
    name = "grpc",
    linkopts = [
        "-lgrpc++",
        "-lgrpc",
        "-lgpr",
    ],
    deps = [":protobuf"],
)

cc_library(
    name = "gtest_main",
    testonly = True,
    linkopts = [
        "-lgtest_main",
        "-lgmock",
        "-lgtest",
    ],
    deps = [":absl"],
)

cc_library(
    name = "rocksdb",
    linkopts = ["-lrocksdb"],
    visibility = ["@baton//storage:__subpackages__"],
)

cc_library(
    name = "torch",
    linkopts = [
        "-ltorch_cpu",
        "-lc10",
    ] + TORCH_CUDA_LIBS,
    visibility = [
        "@baton//inference:__subpackages__",
        "@baton//model:__subpackages__",
        "@baton//trainer:__subpackages__",
    ],
)

cc_library(
    name = "nccl",
    hdrs = glob(
        ["cuda_include/" + pattern for pattern in "*.h *.hpp crt/** nv/**".split(" ")],
        allow_empty = True,
    ),
    includes = ["cuda_include"],
    linkopts = [
        "-L%s/lib" % NCCL,
        "-Wl,-rpath,%s/lib" % NCCL,
        "-lnccl",
    ],
    visibility = ["@baton//model/ranks:__pkg__"],
)

cc_library(
    name = "icu",
    linkopts = [
        "-licuuc",
        "-licudata",
    ],
)

cc_library(
    name = "parquet",
    linkopts = [
        "-lparquet",
        "-larrow",
    ],
)

cc_library(
    name = "tree_sitter",
    linkopts = [
        "-ltree-sitter-grammars",
        "-ltree-sitter",
    ],
)

[
    cc_library(
        name = name,
        linkopts = ["-l" + library],
    )
    for name, library in {
        "archive": "archive",
        "crypto": "crypto",
        "curl": "curl",
        "fuse": "fuse3",
        "highway": "hwy",
        "jpeg": "jpeg",
        "pcre2": "pcre2-8",
        "png": "png16",
        "prometheus": "prometheus-cpp-core",
        "seccomp": "seccomp",
        "ssl": "ssl",
        "utf8proc": "utf8proc",
        "xxhash": "xxhash",
        "zlib": "z",
        "zstd": "zstd",
    }.items()
]
