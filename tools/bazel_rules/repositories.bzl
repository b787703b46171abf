"""Exposes the prefix that tools/setup installed. Bazel itself downloads nothing."""

def _prefix(ctx):
    prefix = ctx.getenv("BATON_DEPS")
    if not prefix:
        fail("BATON_DEPS is not set; run Bazel as tools/bazel")
    return str(ctx.path(prefix).realpath)

def _debian_rules_impl(ctx):
    for entry in ctx.path(_prefix(ctx) + "/debian/usr/share/bazel/" + ctx.attr.folder).readdir():
        ctx.symlink(entry, entry.basename)

_debian_rules = repository_rule(_debian_rules_impl, attrs = {"folder": attr.string()})

def _unused_python_rules_impl(ctx):
    ctx.file("python/BUILD", "")
    ctx.file("python/defs.bzl", "".join(["def py_%s(**kwargs): pass\n" % kind for kind in ["binary", "library", "test"]]))

_unused_python_rules = repository_rule(_unused_python_rules_impl)

def _deps_impl(ctx):
    prefix = _prefix(ctx)
    for tool in ["protoc", "grpc_cpp_plugin"]:
        ctx.symlink(prefix + "/bin/" + tool, "bin/" + tool)
    absl = sorted([
        "-l" + library.basename.removeprefix("lib").removesuffix(".so")
        for library in ctx.path(prefix + "/lib").readdir()
        if library.basename.startswith("libabsl_") and library.basename.endswith(".so") and
           not [word for word in ["test", "mock", "matchers"] if word in library.basename]
    ])
    linters = ctx.getenv("BATON_DEV") + "/bin/"
    paths = {"ABSL_LIBS": absl, "CLANG": linters + "clang-22", "CLANG_TIDY": linters + "clang-tidy", "PREFIX": prefix}
    ctx.file("paths.bzl", "".join(["%s = %r\n" % entry for entry in paths.items()]))

    # Programs name none of its symbols: it registers its operations when it is loaded.
    torch_cuda = ["-Wl,--push-state,--no-as-needed,-ltorch_cuda,--pop-state"]
    toolkit = ctx.getenv("BATON_CUDA_TOOLKIT", "")

    # NCCL comes with the CUDA build of LibTorch, and with some toolkits. Its header needs the toolkit's.
    nccl = [folder for folder in [prefix, toolkit] if toolkit and ctx.path(folder + "/include/nccl.h").exists]
    if nccl:
        ctx.symlink(toolkit + "/include", "cuda_include")
    ctx.file("cuda.bzl", "TOOLKIT = %r\nNCCL = %r\nTORCH_CUDA_LIBS = %r\n" % (
        toolkit,
        nccl[0] if nccl else "",
        torch_cuda if ctx.path(prefix + "/lib/libtorch_cuda.so").exists else [],
    ))
    ctx.template("BUILD", ctx.attr.build_file)

_deps = repository_rule(_deps_impl, attrs = {"build_file": attr.label()})

# buildifier: disable=unnamed-macro
def baton_repositories():
    """Declares @rules_cc, @deps (the toolchain and every library) and what Bazel's built-in packages load."""
    _debian_rules(name = "rules_cc", folder = "rules/cc")
    _debian_rules(name = "bazel_skylib", folder = "tools/skylib")
    _unused_python_rules(name = "rules_python")
    _deps(name = "deps", build_file = "//tools/bazel_rules:deps.BUILD")
