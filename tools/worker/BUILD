load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

cc_library(
    name = "worker",
    srcs = [
        "device_queue.cc",
        "worker.cc",
    ],
    hdrs = [
        "device_queue.h",
        "worker.h",
    ],
    deps = [
        "//base:exceptions",
        "//base:rpc",
        "//base:status",
        "//inference:inference_role",
        "//inference:threads",
        "//model",
        "//model:trained_weights",
        "//proto:worker_grpc",
        "//trainer:trainer_role",
    ],
)

cc_binary(
    name = "baton-worker",
    srcs = ["main.cc"],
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
    srcs = ["worker_test.cc"],
    deps = [
        ":worker",
        "//inference:test_support",
    ],
)
