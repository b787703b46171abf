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
        "followers.cc",
        "published_weights.cc",
        "published_weights.h",
        "worker.cc",
        "worker_model.cc",
        "worker_model.h",
    ],
    hdrs = [
        "device_queue.h",
        "followers.h",
        "worker.h",
        "worker_options.h",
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
        "//model/ranks:rank_group",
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
        "leasing_coordinator.h",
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

cc_test(
    name = "ranks_test",
    srcs = [
        "leasing_coordinator.h",
        "rank_failure_test.cc",
        "rank_fixture.h",
        "rank_serving_test.cc",
        "rank_training_test.cc",
    ],
    data = [
        ":baton-worker",
        "//model:testdata",
        "//model/image:testdata",
    ],
    deps = [
        "//base:rpc",
        "//base:subprocess",
        "//inference:engine",
        "//inference:test_support",
        "//model:trained_weights",
        "//trainer:test_support",
    ],
)
