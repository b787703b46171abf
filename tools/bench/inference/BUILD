load("//tools/bazel_rules:cc.bzl", "cc_library")

cc_library(
    name = "inference",
    srcs = ["inference_bench.cc"],
    hdrs = ["inference_bench.h"],
    copts = ["-O0"],  # Only the engine is timed.
    visibility = ["//tools/bench:__pkg__"],
    deps = [
        "//base:random",
        "//inference:engine",
        "//inference:threads",
        "//model/kernels/matmul:machine_limits",
        "//model/text:hub",
        "//model/text:tokenizer",
        "//tools/bench:figures",
        "//tools/bench:peer_process",
    ],
)
