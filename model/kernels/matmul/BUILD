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
        ":products",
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

cc_library(
    name = "products",
    srcs = [
        "packed_gemm.cc",
        "packed_gemm.h",
        "packed_matrix.cc",
        "products.cc",
    ],
    hdrs = [
        "packed_matrix.h",
        "products.h",
    ],
    textual_hdrs = ["packed_gemm.cc"],
    deps = [
        ":gemm",
        "//model/kernels:minifloat",
        "//model/kernels:parallel_for",
    ],
)

cc_test(
    name = "products_test",
    srcs = ["products_test.cc"],
    env = {"OMP_WAIT_POLICY": "passive"},  # Its threads may share a core with other tests.
    deps = [
        ":products",
        "@deps//:gtest_main",
    ],
)

cc_library(
    name = "machine_limits",
    srcs = ["machine_limits.cc"],
    hdrs = ["machine_limits.h"],
    visibility = ["//tools/bench:__subpackages__"],
    deps = [
        ":products",
        "//model/kernels:highway_targets",
        "//model/kernels:parallel_tasks",
    ],
)
