load("//tools/bazel_rules:cc.bzl", "cc_library")

cc_library(
    name = "prepare",
    srcs = ["prepare.cc"],
    hdrs = ["prepare.h"],
    copts = ["-O0"],
    visibility = [
        "//tests/gpu:__pkg__",
        "//tools/serve:__pkg__",
        "//tools/worker:__pkg__",
    ],
    deps = [
        "//base:exceptions",
        "//base:memory",
        "//inference:engine",
        "//model:blueprint",
        "//model/kernels/cuda",
    ],
)
