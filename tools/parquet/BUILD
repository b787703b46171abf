load("//tools/bazel_rules:cc.bzl", "cc_binary")

cc_binary(
    name = "baton-parquet",
    srcs = ["main.cc"],
    visibility = ["//tools:__pkg__"],
    deps = [
        "//base:json",
        "@deps//:absl",
        "@deps//:parquet",
    ],
)
