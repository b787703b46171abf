load("//tools/bazel_rules:cc.bzl", "cc_binary")

cc_binary(
    name = "baton-image",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//tools:__pkg__"],
)
