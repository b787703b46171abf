load("//tools/bazel_rules:cc.bzl", "cc_binary")

cc_binary(
    name = "baton-trainer",
    srcs = ["main.cc"],
    visibility = ["//tools:__pkg__"],
)
