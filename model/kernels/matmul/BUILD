load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//inference:__subpackages__",
    "//model:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "linear",
    srcs = ["linear.cc"],
    hdrs = ["linear.h"],
    deps = [
        ":gemm",
        "//base:allocator",
        "//model/kernels:custom_gradient",
        "//model/kernels:parallel_for",
    ],
)

cc_test(
    name = "linear_test",
    srcs = ["linear_test.cc"],
    deps = [
        ":linear",
        "//base:testing",
    ],
)

cc_library(
    name = "gemm",
    srcs = ["gemm.cc"],
    hdrs = ["gemm.h"],
    deps = ["//model/kernels:highway_targets"],
)
