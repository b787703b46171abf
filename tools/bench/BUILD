load("//tools/bazel_rules:cc.bzl", "cc_binary", "cc_library")

cc_library(
    name = "sample_batch",
    srcs = ["sample_batch.cc"],
    hdrs = ["sample_batch.h"],
    visibility = ["//tests:__subpackages__"],
    deps = ["//inference:engine"],
)

cc_library(
    name = "figures",
    srcs = [
        "measure.cc",
        "report.cc",
    ],
    hdrs = [
        "measure.h",
        "report.h",
    ],
    copts = ["-O0"],
    visibility = [":__subpackages__"],
    deps = [
        "//base:files",
        "//base:json",
    ],
)

cc_binary(
    name = "baton-bench",
    srcs = [
        "grpo_bench.cc",
        "grpo_bench.h",
        "main.cc",
        "peer_process.cc",
        "peer_process.h",
    ],
    # Only the engine and the trainer are timed.
    copts = ["-O0"],
    visibility = ["//tools:__pkg__"],
    deps = [
        ":figures",
        ":sample_batch",
        "//base:exceptions",
        "//base:json",
        "//base:random",
        "//base:subprocess",
        "//inference:threads",
        "//tools/bench/resume:resume_bench",
        "//trainer",
    ],
)
