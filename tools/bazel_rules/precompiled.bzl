"""Precompiles libraries.h, which saves each source about five seconds, in GCC and again in clang-tidy.

GCC takes a precompiled header only with the flags that it was made with, so there is one for each level of optimisation.
"""

load("@bazel_tools//tools/build_defs/cc:action_names.bzl", "ACTION_NAMES")
load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")

LEVELS = {"rpc": ["-O0", "-O1", "-O2"], "tensors": ["-O0", "-O2"]}

def flavour_of(package):
    """Which libraries a package's sources are likely to need: "rpc" or "tensors"."""
    sees_tensors = package.split("/")[0] in ["inference", "model", "tests", "trainer"]
    return "tensors" if sees_tensors and package not in ["model/image", "model/text"] else "rpc"

def header_text(ctx, flavour):
    """Declares libraries.h in one flavour, under the rule's name.

    Args:
      ctx: of a rule with the attribute `_header`.
      flavour: a key of LEVELS.

    Returns:
      The file.
    """
    header = ctx.actions.declare_file(ctx.label.name + ".h")
    ctx.actions.expand_template(
        template = ctx.file._header,
        output = header,
        substitutions = {"BATON_PRECOMPILE_TENSORS": "1" if flavour == "tensors" else "0"},
    )
    return header

def _precompiled_header_impl(ctx):
    header = header_text(ctx, ctx.attr.flavour)
    compiled = ctx.actions.declare_file(header.basename + ".gch")
    toolchain = find_cpp_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        source_file = header.path,
        output_file = compiled.path,
        use_pic = True,
        user_compile_flags = ctx.fragments.cpp.copts + [ctx.attr.level, "-xc++-header"],
    )
    action = {"feature_configuration": features, "action_name": ACTION_NAMES.cpp_compile}
    ctx.actions.run(
        executable = cc_common.get_tool_for_action(**action),
        arguments = cc_common.get_memory_inefficient_command_line(variables = variables, **action),
        inputs = [header],
        outputs = [compiled],
        mnemonic = "Precompile",
        progress_message = "Precompiling the libraries' headers",
    )
    return [CcInfo(compilation_context = cc_common.create_compilation_context(headers = depset([header, compiled])))]

precompiled_header = rule(
    _precompiled_header_impl,
    attrs = {
        "flavour": attr.string(),
        "level": attr.string(),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
        "_header": attr.label(default = ":libraries.h", allow_single_file = True),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)

def with_precompiled_header(kwargs, deps_attribute):
    """Gives a target the precompiled header that fits it, if there is one.

    Args:
      kwargs: the target's attributes.
      deps_attribute: the one that takes its private dependencies.

    Returns:
      Its new attributes.
    """
    copts = kwargs.get("copts", [])
    flags = [flag for flag in copts if flag != "-w"] or ["-O2"]
    flavour = flavour_of(native.package_name())
    if not kwargs.get("srcs") or flags[-1] not in LEVELS[flavour] or [flag for flag in flags if not flag.startswith("-O")]:
        return kwargs
    name = flavour + flags[-1]
    return kwargs | {
        # Collecting garbage would walk the whole header each time.
        "copts": copts + ["-include", "tools/bazel_rules/%s.h" % name, "--param=ggc-min-heapsize=1500000"],
        deps_attribute: kwargs.get(deps_attribute, []) + ["//tools/bazel_rules:" + name],
    }
