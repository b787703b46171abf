load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "exceptions",
    hdrs = ["exceptions.h"],
    deps = ["@deps//:absl"],
)

cc_test(
    name = "base_test",
    srcs = [
        "files_test.cc",
        "json_test.cc",
        "path_set_test.cc",
        "random_test.cc",
        "status_test.cc",
        "subprocess_test.cc",
        "text_test.cc",
    ],
    deps = [
        ":fences",
        ":files",
        ":json",
        ":json_scan",
        ":path_set",
        ":random",
        ":status",
        ":subprocess",
        ":testing",
        ":text",
        ":unique_fd",
    ],
)

cc_library(
    name = "allocator",
    srcs = ["allocator.cc"],
    hdrs = ["allocator.h"],
)

cc_library(
    name = "files",
    srcs = ["files.cc"],
    hdrs = ["files.h"],
    deps = [
        ":status",
        ":text",
        ":unique_fd",
        "@deps//:icu",
    ],
)

cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = [
        ":files",
        ":status",
    ],
)

cc_library(
    name = "layout",
    srcs = ["layout.cc"],
    hdrs = ["layout.h"],
)

cc_library(
    name = "process_handle",
    hdrs = ["process_handle.h"],
    deps = [
        ":unique_fd",
        "@deps//:absl",
    ],
)

cc_library(
    name = "random",
    hdrs = ["random.h"],
)

cc_library(
    name = "rpc",
    srcs = ["rpc.cc"],
    hdrs = ["rpc.h"],
    implementation_deps = [
        ":files",
        ":run_identity",
        ":status",
    ],
    deps = ["@deps//:grpc"],
)

cc_library(
    name = "run_identity",
    srcs = ["run_identity.cc"],
    hdrs = ["run_identity.h"],
    deps = [
        ":files",
        ":status",
        "@deps//:absl",
        "@deps//:crypto",
    ],
)

cc_library(
    name = "status",
    srcs = ["status.cc"],
    hdrs = ["status.h"],
    deps = [
        ":text",
        "@deps//:absl",
    ],
)

cc_library(
    name = "subprocess",
    srcs = ["subprocess.cc"],
    hdrs = ["subprocess.h"],
    deps = [
        ":files",
        ":process_handle",
        ":status",
        ":unique_fd",
    ],
)

cc_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    deps = [
        ":status",
        "@deps//:gtest_main",
    ],
)

cc_library(
    name = "text",
    srcs = ["text.cc"],
    hdrs = ["text.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "unique_fd",
    hdrs = ["unique_fd.h"],
)

cc_library(
    name = "sha256",
    srcs = ["sha256.cc"],
    hdrs = ["sha256.h"],
    deps = [
        "@deps//:absl",
        "@deps//:crypto",
    ],
)

cc_library(
    name = "fault_point",
    srcs = ["fault_point.cc"],
    hdrs = ["fault_point.h"],
)

cc_library(
    name = "fences",
    srcs = ["fences.cc"],
    hdrs = ["fences.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "json_scan",
    hdrs = ["json_scan.h"],
)

cc_library(
    name = "memory",
    srcs = ["memory.cc"],
    hdrs = ["memory.h"],
    deps = [":files"],
)

cc_library(
    name = "tls",
    srcs = ["tls.cc"],
    hdrs = [
        "tls.h",
        "tls_context.h",
    ],
    deps = [
        ":files",
        ":status",
        "//base/egress",
        "@deps//:crypto",
        "@deps//:ssl",
    ],
)

cc_library(
    name = "toml",
    hdrs = ["toml.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "shell_word",
    hdrs = ["shell_word.h"],
)

cc_test(
    name = "memory_test",
    srcs = ["memory_test.cc"],
    deps = [
        ":files",
        ":memory",
        ":testing",
    ],
)

cc_library(
    name = "blocking_call",
    hdrs = ["blocking_call.h"],
    deps = [
        ":rpc",
        "@deps//:absl",
        "@deps//:grpc",
    ],
)

cc_library(
    name = "clock",
    hdrs = ["clock.h"],
    deps = ["@deps//:absl"],
)

# Linked into the static guest: the standard library alone.
cc_library(
    name = "path_set",
    srcs = ["path_set.cc"],
    hdrs = ["path_set.h"],
    precompiled = False,
)

cc_library(
    name = "thread_pool",
    hdrs = [
        "ordered_work.h",
        "thread_pool.h",
    ],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "host_name",
    hdrs = ["host_name.h"],
)

cc_library(
    name = "machine_memory",
    hdrs = ["machine_memory.h"],
    deps = [":files"],
)

cc_library(
    name = "version",
    hdrs = ["version.h"],
)
