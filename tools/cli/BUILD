load("@rules_cc//cc:defs.bzl", "cc_binary")

package(default_visibility = ["//tools:__pkg__"])

cc_binary(
    name = "baton",
    srcs = [
        "main.cc",
        "run_commands.cc",
        "run_commands.h",
    ],
    deps = [
        "//base:exceptions",
        "//base:files",
        "//base:layout",
        "//base:status",
        "//base:text",
        "//rollout/job",
        "//rollout/report",
        "//tools/launcher",
        "@deps//:absl",
    ],
)
