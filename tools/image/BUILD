load("//tools/bazel_rules:cc.bzl", "cc_binary")

cc_binary(
    name = "baton-image",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O0"],  # Argument parsing and printing: slow to optimise, and run once.
    visibility = ["//tools:__pkg__"],
    deps = [
        "//base:json",
        "//base:memory",
        "//base:status",
        "//base:text",
        "//sandbox",
        "//sandbox/dockerfile",
        "//sandbox/image",
        "//sandbox/oci",
        "//tools/sandbox:installation",
    ],
)
