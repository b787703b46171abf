load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//inference:__subpackages__",
    "//model:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "paged_attention",
    srcs = [
        "attention_tile.cc",
        "attention_tile.h",
        "paged_attention.cc",
    ],
    hdrs = ["paged_attention.h"],
    deps = [
        "//model/kernels:device_kernels",
        "//model/kernels:parallel_tasks",
        "//model/kernels:vector_math",
    ],
)

cc_test(
    name = "paged_attention_test",
    srcs = ["paged_attention_test.cc"],
    env = {"OMP_WAIT_POLICY": "passive"},  # Its two threads may share a core with other tests.
    deps = [
        ":paged_attention",
        "//base:testing",
    ],
)
