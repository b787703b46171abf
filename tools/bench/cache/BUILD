load("//tools/bazel_rules:cc.bzl", "cc_library")

cc_library(
    name = "cache",
    srcs = [
        "cache_bench.cc",
        "lengths.cc",
        "parts.h",
        "savings.cc",
    ],
    hdrs = ["cache_bench.h"],
    copts = ["-O0"],  # Only the engine and the trainer are timed.
    visibility = ["//tools/bench:__pkg__"],
    deps = [
        "//base:files",
        "//base:json",
        "//base:random",
        "//base:unique_fd",
        "//inference:engine",
        "//inference:threads",
        "//tools/bench:figures",
        "//trainer",
    ],
)
