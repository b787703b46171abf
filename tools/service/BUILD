load("//tools/bazel_rules:cc.bzl", "cc_binary")

cc_binary(
    name = "baton-service",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O0"],  # Argument parsing and printing: slow to optimise, and run once.
    visibility = ["//tools:__pkg__"],
    deps = [
        "//base:json",
        "//base:status",
        "//base:text",
        "//sandbox/gateway",
        "//sandbox/service",
        "//sandbox/service:keys",
        "//sandbox/service:proxy",
        "//tools/sandbox:installation",
    ],
)
