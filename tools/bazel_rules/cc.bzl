"""The rules of rules_cc, with each target's sources compiled, and linted, as one file, after a precompiled header.

Nearly all of a source's compile time goes into the headers of Protobuf, gRPC and LibTorch, so this takes a half or less.
The price is that the sources of one target must not give the same name to two file-local things.
`precompiled = False` is for a target that must not see those libraries.
"""

load("@rules_cc//cc:defs.bzl", rules_cc_binary = "cc_binary", rules_cc_library = "cc_library", rules_cc_test = "cc_test")
load(":precompiled.bzl", "with_precompiled_header")

def _joined_source_impl(ctx):
    joined = ctx.actions.declare_file(ctx.label.name + ".cc")
    line = '#include "%s"  // NOLINT(bugprone-suspicious-include)\n'
    ctx.actions.write(joined, "".join([line % source.path for source in ctx.files.srcs]))
    return [
        DefaultInfo(files = depset([joined])),
        CcInfo(compilation_context = cc_common.create_compilation_context(headers = depset(ctx.files.srcs))),
    ]

_joined_source = rule(_joined_source_impl, attrs = {"srcs": attr.label_list(allow_files = [".cc"])})

def _joined(name, kwargs, deps_attribute):
    srcs = kwargs.get("srcs", [])

    # A Highway kernel includes itself once for each instruction set, so it stays apart.
    parts = [source for source in srcs if source.endswith(".cc") and source not in kwargs.get("textual_hdrs", [])]
    if len(parts) < 2:
        return kwargs
    joined = name + "_joined"
    _joined_source(name = joined, srcs = parts)
    return kwargs | {
        "srcs": [joined] + [source for source in srcs if source not in parts],
        deps_attribute: kwargs.get(deps_attribute, []) + [joined],
    }

def _prepared(name, kwargs, deps_attribute, precompiled):
    joined = _joined(name, kwargs, deps_attribute)
    return with_precompiled_header(joined, deps_attribute) if precompiled else joined

def cc_library(name, precompiled = True, **kwargs):
    rules_cc_library(name = name, **_prepared(name, kwargs, "implementation_deps", precompiled))

def cc_binary(name, precompiled = True, **kwargs):
    rules_cc_binary(name = name, **_prepared(name, kwargs, "deps", precompiled))

# Tests spend their time in the libraries they call; optimising them only slows the build.
def cc_test(name, copts = [], precompiled = True, **kwargs):
    rules_cc_test(name = name, **_prepared(name, kwargs | {"copts": copts + ["-O0"]}, "deps", precompiled))
