load("//tools/bazel_rules:programs.bzl", "program_folder")

program_folder(
    name = "programs",
    programs = [],
    visibility = ["//:__pkg__"],
)
