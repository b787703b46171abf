load("//tools/bazel_rules:cc.bzl", "cc_binary", "cc_library", "cc_test")

cc_library(
    name = "checks",
    srcs = ["checks.cc"],
    hdrs = ["checks.h"],
    copts = ["-O0"],
    deps = [
        "//base:json",
        "//model:packed_batch",
        "//tools/bench:sample_batch",
        "//tools/gpu:prepare",
        "//trainer",
    ],
)

cc_binary(
    name = "check",
    srcs = ["main.cc"],
    deps = [":checks"],
)

cc_test(
    name = "gpu_test",
    srcs = ["gpu_test.cc"],
    data = ["//model:testdata"],
    deps = [
        ":checks",
        "//base:testing",
    ],
)
