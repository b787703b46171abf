load("//tools/bazel_rules:cc.bzl", "cc_library")

cc_library(
    name = "layers",
    srcs = ["layers_bench.cc"],
    hdrs = ["layers_bench.h"],
    copts = ["-O0"],  # It only waits for the node.
    visibility = ["//tools/bench:__pkg__"],
    deps = [
        "//base:files",
        "//base:subprocess",
        "//sandbox/image",
        "//tools/bench:figures",
        "//tools/bench/sandbox",
        "//tools/sandbox:installation",
    ],
)
