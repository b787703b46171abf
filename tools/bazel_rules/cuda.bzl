"""Compiles CUDA sources with the machine's nvcc, if it has one."""

load("@deps//:cuda.bzl", "TOOLKIT")
load("@deps//:paths.bzl", "PREFIX")
load("@rules_cc//cc:defs.bzl", "cc_library")

_NVCC_FLAGS = [
    "-std=c++20",
    "-O3",
    "-DNDEBUG",
    "--expt-relaxed-constexpr",  # For std::min, std::bit_cast and the like.
    "-Werror=all-warnings",
    "-Xcompiler=-fPIC",
    "-gencode=arch=compute_80,code=sm_80",
    "-gencode=arch=compute_90,code=[sm_90,compute_90]",  # The driver compiles the PTX for later GPUs.
]

def _cuda_object_impl(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".pic.o")
    ctx.actions.run(
        executable = TOOLKIT + "/bin/nvcc",
        arguments = _NVCC_FLAGS + ["-ccbin", PREFIX + "/bin/x86_64-conda-linux-gnu-g++", "-I.", "-c", ctx.file.src.path, "-o", output.path],
        inputs = depset(
            [ctx.file.src] + ctx.files.hdrs,
            transitive = [dependency[CcInfo].compilation_context.headers for dependency in ctx.attr.deps],
        ),
        outputs = [output],
        env = {"PATH": "/usr/bin:/bin"},
        mnemonic = "CudaCompile",
        progress_message = "Compiling " + ctx.file.src.short_path,
    )
    return [DefaultInfo(files = depset([output]))]

_cuda_object = rule(_cuda_object_impl, attrs = {
    "deps": attr.label_list(providers = [CcInfo]),
    "hdrs": attr.label_list(allow_files = [".h"]),
    "src": attr.label(allow_single_file = [".cu"]),
})

def cuda_library(name, src, without_toolkit, hdrs, deps):
    """A library of one CUDA source, for sm_80 and sm_90. Its runtime is static, so programs start without a driver.

    Args:
      name: the library's name.
      src: a .cu file.
      without_toolkit: a .cc file that implements `hdrs` where there is no nvcc. It is compiled everywhere.
      hdrs: the library's interface.
      deps: libraries whose headers it includes.
    """
    cc_library(name = name + "_without_toolkit", srcs = [without_toolkit], hdrs = hdrs, deps = deps)
    if not TOOLKIT:
        native.alias(name = name, actual = name + "_without_toolkit")
        return
    _cuda_object(name = name + "_object", src = src, hdrs = hdrs, deps = deps)
    cc_library(
        name = name,
        srcs = [name + "_object"],
        hdrs = hdrs,
        linkopts = [TOOLKIT + "/lib64/libcudart_static.a", "-ldl", "-lrt"],
        deps = deps,
    )
