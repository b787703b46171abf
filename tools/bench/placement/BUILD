load("//tools/bazel_rules:cc.bzl", "cc_library")

cc_library(
    name = "placement",
    srcs = [
        "placement_bench.cc",
        "simulated_cluster.cc",
        "simulated_cluster.h",
    ],
    hdrs = ["placement_bench.h"],
    visibility = ["//tools/bench:__pkg__"],
    deps = [
        "//base:clock",
        "//base:random",
        "//base:status",
        "//sandbox/gateway:placement",
        "//tools/bench:figures",
    ],
)
