"""Runs clang-tidy on each source file with its real flags, as a cached build action."""

load("@deps//:paths.bzl", "CLANG_TIDY", "PREFIX")

def _clang_tidy_impl(target, ctx):
    if not ctx.rule.kind.startswith("cc_") or CcInfo not in target or target.label.workspace_name:
        return []
    context = target[CcInfo].compilation_context
    flags = ctx.actions.args()
    flags.add_all([
        "-std=c++20",
        "-DNDEBUG",
        "-fdelayed-template-parsing",  # Skips the libraries' unused templates.
        "-Wno-delayed-template-parsing-in-cxx20",
        "-Wthread-safety",
        "-Wno-unknown-warning-option",
        "--target=x86_64-conda-linux-gnu",
        "--gcc-toolchain=" + PREFIX,
        "--sysroot=%s/x86_64-conda-linux-gnu/sysroot" % PREFIX,
        "-isystem%s/include" % PREFIX,
        "-isystem%s/include/torch/csrc/api/include" % PREFIX,
    ])
    flags.add_all(depset(transitive = [context.defines, context.local_defines]), format_each = "-D%s")
    flags.add_all(context.quote_includes, before_each = "-iquote")
    hidden = getattr(ctx.rule.attr, "implementation_deps", [])
    headers = [context.headers] + [dependency[CcInfo].compilation_context.headers for dependency in hidden]
    reports = []
    for source in getattr(ctx.rule.files, "srcs", []):
        if not (source.is_source and source.extension == "cc") and not source.basename.endswith("_joined.cc"):
            continue
        report = ctx.actions.declare_file("%s.%s.tidy" % (target.label.name, source.basename))
        ctx.actions.run_shell(
            inputs = depset([source, ctx.file._config], transitive = headers),
            outputs = [report],
            arguments = [report.path, CLANG_TIDY, "--quiet", "--config-file", ctx.file._config.path, source.path, "--", flags],
            command = '"${@:2}" >"$1" 2>&1 || { cat "$1"; exit 1; }',
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
        )
        reports.append(report)
    return [OutputGroupInfo(clang_tidy = depset(reports))]

clang_tidy = aspect(
    _clang_tidy_impl,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
)
