"""Gathers programs into one folder, where they find each other."""

def _program_folder_impl(ctx):
    outputs = []
    for program in ctx.files.programs:
        output = ctx.actions.declare_file("bin/" + program.basename)
        ctx.actions.symlink(output = output, target_file = program, is_executable = True)
        outputs.append(output)
    return DefaultInfo(files = depset(outputs))

program_folder = rule(_program_folder_impl, attrs = {"programs": attr.label_list(allow_files = True)})
