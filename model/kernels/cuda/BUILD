load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")
load("//tools/bazel_rules:cuda.bzl", "cuda_library")

cc_library(
    name = "bodies",
    hdrs = [
        "block.h",
        "bodies.h",
        "calls.h",
    ],
    deps = [
        "//model/kernels:minifloat",
        "//model/kernels:token_draw",
    ],
)

cuda_library(
    name = "launch",
    src = "launch.cu",
    hdrs = ["launch.h"],
    without_toolkit = "launch_without_toolkit.cc",
    deps = [":bodies"],
)

cc_library(
    name = "cuda",
    srcs = [
        "emulator.cc",
        "emulator.h",
        "self_check.cc",
        "tensor_kernels.cc",
    ],
    hdrs = [
        "self_check.h",
        "tensor_kernels.h",
    ],
    linkopts = ["-ldl"],
    visibility = ["//tools:__subpackages__"],
    deps = [
        ":bodies",
        ":launch",
        "//model/kernels:device_kernels",
        "//model/kernels:fused",
        "//model/kernels/paged:paged_attention",
        "@deps//:absl",
    ],
)

cc_test(
    name = "kernels_test",
    srcs = ["kernels_test.cc"],
    deps = [
        ":cuda",
        "@deps//:gtest_main",
    ],
)
