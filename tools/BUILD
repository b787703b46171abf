load("//tools/bazel_rules:programs.bzl", "program_folder")

program_folder(
    name = "programs",
    programs = ["//tools/model:baton-model"],
    visibility = ["//:__pkg__"],
)
