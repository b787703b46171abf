"""Runs clang-tidy on each source file with its real flags, as a cached build action."""

load("@deps//:paths.bzl", "CLANG", "CLANG_TIDY", "PREFIX")
load(":precompiled.bzl", "flavour_of", "header_text")

_FLAGS = [
    "-std=c++20",
    "-DNDEBUG",
    "-DPROTOBUF_USE_DLLS",
    "-fdelayed-template-parsing",  # Skips the libraries' unused templates.
    "-Wno-delayed-template-parsing-in-cxx20",
    "-D__is_signed=__is_signed_member",  # libstdc++ names a member so, which in a precompiled header stays a keyword.
    "-Wthread-safety",
    "-Wno-unknown-warning-option",
    "--target=x86_64-conda-linux-gnu",
    "--gcc-toolchain=" + PREFIX,
    "--sysroot=%s/x86_64-conda-linux-gnu/sysroot" % PREFIX,
    "-isystem%s/include" % PREFIX,
    "-isystem%s/include/torch/csrc/api/include" % PREFIX,
]

def _tidy_header_impl(ctx):
    header = header_text(ctx, ctx.attr.flavour)
    compiled = ctx.actions.declare_file(header.basename + ".pch")
    ctx.actions.run(
        executable = CLANG,
        arguments = _FLAGS + ["-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp", "-xc++-header", header.path, "-o", compiled.path],
        inputs = [header],
        outputs = [compiled],
        mnemonic = "Precompile",
        progress_message = "Precompiling the libraries' headers for clang-tidy",
    )
    return [DefaultInfo(files = depset([compiled, header]))]

tidy_header = rule(
    _tidy_header_impl,
    attrs = {"flavour": attr.string(), "_header": attr.label(default = ":libraries.h", allow_single_file = True)},
)

def _clang_tidy_impl(target, ctx):
    if not ctx.rule.kind.startswith("cc_") or CcInfo not in target or target.label.workspace_name:
        return []
    context = target[CcInfo].compilation_context
    flags = ctx.actions.args()
    flags.add_all(_FLAGS)
    flags.add_all(depset(transitive = [context.defines, context.local_defines]), format_each = "-D%s")

    # The checks skip system headers, and generated ones are most of what is left.
    flags.add_all(["-iquote", ".", "-isystem", ctx.bin_dir.path])
    flags.add_all(context.system_includes, before_each = "-isystem")
    precompiled = []
    if "-include" in getattr(ctx.rule.attr, "copts", []):
        precompiled = getattr(ctx.files, "_" + flavour_of(target.label.package))

        # Bazel sees to it that it is fresh, and it may have been made in another checkout.
        flags.add_all(["-include-pch", precompiled[0], "-Xclang", "-fno-validate-pch"])
    hidden = getattr(ctx.rule.attr, "implementation_deps", [])
    headers = [context.headers] + [dependency[CcInfo].compilation_context.headers for dependency in hidden]
    headers = [header for header in depset(transitive = headers).to_list() if header.extension != "gch"]
    reports = []
    for source in getattr(ctx.rule.files, "srcs", []):
        if not (source.is_source and source.extension == "cc") and not source.basename.endswith("_joined.cc"):
            continue
        report = ctx.actions.declare_file("%s.%s.tidy" % (target.label.name, source.basename))
        ctx.actions.run_shell(
            inputs = [source, ctx.file._config] + precompiled + headers,
            outputs = [report],
            arguments = [report.path, CLANG_TIDY, "--quiet", "--config-file", ctx.file._config.path, source.path, "--", flags],
            # It takes only the time that the tests beside it leave. A kernel may weigh sessions, and each action is one.
            command = 'echo 19 2>/dev/null >/proc/self/autogroup; nice -n 19 "${@:2}" >"$1" 2>&1 || { cat "$1"; exit 1; }',
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
        )
        reports.append(report)
    return [OutputGroupInfo(clang_tidy = depset(reports))]

clang_tidy = aspect(
    _clang_tidy_impl,
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_rpc": attr.label(default = ":rpc-tidy"),
        "_tensors": attr.label(default = ":tensors-tidy"),
    },
)
