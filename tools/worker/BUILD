load("//tools/bazel_rules:cc.bzl", "cc_binary", "cc_library", "cc_test")

cc_library(
    name = "heartbeat",
    srcs = ["heartbeat.cc"],
    hdrs = ["heartbeat.h"],
    visibility = ["//tools/adapter:__pkg__"],
    deps = [
        "//base:rpc",
        "//base:status",
        "//proto:worker_grpc",
    ],
)

cc_library(
    name = "preemption",
    srcs = ["preemption.cc"],
    hdrs = ["preemption.h"],
    deps = ["//base:clock"],
)

cc_library(
    name = "worker",
    srcs = [
        "device_queue.cc",
        "published_weights.cc",
        "published_weights.h",
        "worker.cc",
    ],
    hdrs = [
        "device_queue.h",
        "worker.h",
    ],
    deps = [
        ":heartbeat",
        ":preemption",
        "//base:exceptions",
        "//base:fault_point",
        "//base:files",
        "//base:host_name",
        "//base:json",
        "//base:rpc",
        "//base:status",
        "//inference:inference_role",
        "//inference:threads",
        "//model",
        "//model:trained_weights",
        "//proto:worker_grpc",
        "//tools/gpu:prepare",
        "//trainer:checkpoint_files",
        "//trainer:trainer_role",
        "@deps//:xxhash",
    ],
)

cc_binary(
    name = "baton-worker",
    srcs = [
        "main.cc",
        "notice_signals.cc",
        "notice_signals.h",
    ],
    copts = ["-O0"],  # CLI11 is slow to optimise.
    visibility = ["//tools:__pkg__"],
    deps = [
        ":worker",
        "//base:status",
        "//inference:threads",
    ],
)

cc_test(
    name = "worker_test",
    srcs = [
        "process_test.cc",
        "worker_test.cc",
    ],
    data = [":baton-worker"],
    deps = [
        ":worker",
        "//base:subprocess",
        "//inference:test_support",
        "//trainer:test_support",
    ],
)
