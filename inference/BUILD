load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//tests/model:__pkg__",
    "//tools:__subpackages__",
])

cc_library(
    name = "scheduler",
    srcs = [
        "block_tiers.cc",
        "page_allocator.cc",
        "prefix_cache.cc",
        "scheduler.cc",
        "window_cache.cc",
    ],
    hdrs = [
        "block_tiers.h",
        "page_allocator.h",
        "prefix_cache.h",
        "scheduler.h",
        "window_cache.h",
    ],
    precompiled = False,  # LibTorch has a CHECK of its own, and this links without it.
    deps = [
        "//base:files",
        "//base:status",
        "//base:unique_fd",
        "//model:facts",
        "@deps//:absl",
        "@deps//:xxhash",
    ],
)

cc_library(
    name = "sampler",
    srcs = [
        "sampler.cc",
        "softmax_weights.cc",
        "softmax_weights.h",
    ],
    hdrs = ["sampler.h"],
    deps = [
        "//base:status",
        "//model/kernels:vector_math",
    ],
)

cc_library(
    name = "engine",
    srcs = [
        "cache_shape.cc",
        "engine.cc",
        "forward_pass.cc",
        "image_cache.cc",
        "kv_cache.cc",
        "offload.cc",
        "offload.h",
        "paged_batch.cc",
        "speculation.cc",
        "speculation.h",
    ],
    hdrs = [
        "cache_shape.h",
        "engine.h",
        "forward_pass.h",
        "image_cache.h",
        "kv_cache.h",
        "paged_batch.h",
    ],
    deps = [
        ":sampler",
        ":scheduler",
        "//base:exceptions",
        "//base:random",
        "//base:status",
        "//model",
        "//model/image:spans",
        "//model/kernels:device_kernels",
        "//model/kernels:parallel_tasks",
        "//model/kernels/paged:paged_attention",
        "//proto:kv_block",
        "//proto:worker",
    ],
)

cc_library(
    name = "inference_role",
    srcs = ["inference_role.cc"],
    hdrs = ["inference_role.h"],
    deps = [
        ":engine",
        "//base:status",
        "//base:text",
        "//model",
    ],
)

cc_library(
    name = "threads",
    srcs = ["threads.cc"],
    hdrs = ["threads.h"],
    deps = ["//model"],
)

cc_test(
    name = "tensor_free_test",
    srcs = [
        "block_tiers_test.cc",
        "sampler_test.cc",
        "scheduler_test.cc",
    ],
    deps = [
        ":sampler",
        ":scheduler",
        "//base:random",
        "//base:testing",
    ],
)

cc_library(
    name = "test_support",
    testonly = True,
    srcs = ["test_support.cc"],
    hdrs = ["test_support.h"],
    copts = ["-O0"],
    deps = [
        "//base:files",
        "//base:testing",
        "//model",
        "//model:packed_batch",
        "//model/image:spans",
        "//proto:worker",
    ],
)

cc_test(
    name = "engine_test",
    srcs = ["engine_test.cc"],
    data = [
        "//model:testdata",
        "//model/image:testdata",
    ],
    env = {"OMP_WAIT_POLICY": "passive"},  # Its threads may share a core with other tests.
    deps = [
        ":engine",
        ":test_support",
        "//base:json",
        "//model/image",
    ],
)
