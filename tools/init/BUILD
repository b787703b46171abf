load("//tools/bazel_rules:cc.bzl", "cc_library")

genrule(
    name = "starter_files",
    srcs = [
        "job.toml",
        "tasks.json",
    ],
    outs = ["starter_files.h"],
    cmd = """
        embed() { printf 'inline constexpr char %s[] = R"starter(%s\\n)starter";\\n' "$$1" "$$(cat "$$2")"; }
        (echo '#pragma once'; embed kStarterJob $(location job.toml); embed kStarterTasks $(location tasks.json)) >$@
    """,
)

cc_library(
    name = "init",
    srcs = [
        "init_command.cc",
        "starter_files.h",
    ],
    hdrs = ["init_command.h"],
    visibility = ["//tools/cli:__pkg__"],
    deps = [
        "//base:files",
        "//base:json",
        "//base:shell_word",
        "//base:status",
        "//base:text",
        "//base:unique_fd",
        "@deps//:absl",
    ],
)
