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

cc_library(
    name = "peer_process",
    srcs = ["peer_process.cc"],
    hdrs = ["peer_process.h"],
    copts = ["-O0"],
    visibility = [":__subpackages__"],
    deps = [
        ":figures",
        "//base:subprocess",
    ],
)

cc_library(
    name = "evidence_bench",
    srcs = ["evidence_bench.cc"],
    hdrs = ["evidence_bench.h"],
    copts = ["-O0"],  # It only waits for the node.
    deps = [
        ":figures",
        "//base:clock",
        "//rollout/episode",
        "//tools/bench/sandbox",
    ],
)

cc_binary(
    name = "baton-bench",
    srcs = [
        "audit_bench.cc",
        "audit_bench.h",
        "grpo_bench.cc",
        "grpo_bench.h",
        "main.cc",
    ],
    # Only the engine and the trainer are timed.
    copts = ["-O0"],
    visibility = ["//tools:__pkg__"],
    deps = [
        ":evidence_bench",
        ":figures",
        ":peer_process",
        ":sample_batch",
        "//base:clock",
        "//base:exceptions",
        "//base:files",
        "//base:json",
        "//base:layout",
        "//base:random",
        "//base:subprocess",
        "//inference:threads",
        "//tools/bench/cache",
        "//tools/bench/inference",
        "//tools/bench/layers",
        "//tools/bench/placement",
        "//tools/bench/resume:resume_bench",
        "//tools/bench/sandbox",
        "//trainer",
    ],
)
