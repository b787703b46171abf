load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//inference:__subpackages__",
    "//model:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "custom_gradient",
    srcs = ["custom_gradient.cc"],
    hdrs = ["custom_gradient.h"],
    deps = ["@deps//:torch"],
)

cc_library(
    name = "bfloat16_linear",
    srcs = ["bfloat16_linear.cc"],
    hdrs = ["bfloat16_linear.h"],
    deps = [":custom_gradient"],
)

cc_library(
    name = "parallel_for",
    srcs = ["parallel_for.cc"],
    hdrs = ["parallel_for.h"],
    deps = [
        "@deps//:absl",
        "@deps//:torch",
    ],
)

cc_library(
    name = "highway_targets",
    hdrs = ["highway_targets.h"],
    deps = ["@deps//:highway"],
)

cc_library(
    name = "vector_math",
    textual_hdrs = ["vector_math-inl.h"],
    deps = [":highway_targets"],
)

cc_library(
    name = "minifloat",
    hdrs = ["minifloat.h"],
)

cc_library(
    name = "token_draw",
    hdrs = ["token_draw.h"],
)

cc_library(
    name = "device_kernels",
    hdrs = ["device_kernels.h"],
    deps = [
        ":token_draw",
        "@deps//:torch",
    ],
)

cc_library(
    name = "fused",
    srcs = [
        "hyper_connection.cc",
        "index_top_k.cc",
        "packed_rows.cc",
        "pointwise.cc",
        "row_ops.cc",
        "sparse_attention.cc",
        "twins.cc",
    ],
    hdrs = [
        "fused.h",
        "hyper_connection.h",
        "index_top_k.h",
        "packed_rows.h",
        "pointwise.h",
        "row_ops.h",
        "sparse_attention.h",
        "twins.h",
    ],
    textual_hdrs = [
        "hyper_connection.cc",
        "index_top_k.cc",
        "packed_rows-inl.h",
        "row_ops.cc",
        "sparse_attention.cc",
    ],
    deps = [
        ":custom_gradient",
        ":device_kernels",
        ":highway_targets",
        ":minifloat",
        ":parallel_for",
        ":parallel_tasks",
        ":vector_math",
    ],
)

cc_library(
    name = "parallel_tasks",
    hdrs = ["parallel_tasks.h"],
    deps = [":parallel_for"],
)

cc_test(
    name = "fused_test",
    srcs = ["fused_test.cc"],
    deps = [
        ":fused",
        "@deps//:gtest_main",
    ],
)
