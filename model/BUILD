load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//inference:__subpackages__",
    "//model:__subpackages__",
    "//tests/gpu:__pkg__",
    "//tests/model:__pkg__",
    "//tools:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "facts",
    hdrs = ["facts.h"],
    deps = ["//model/kernels:minifloat"],
)

cc_library(
    name = "token_batch",
    hdrs = [
        "drafter.h",
        "token_batch.h",
    ],
    deps = ["//model/kernels:fused"],
)

cc_library(
    name = "packed_batch",
    srcs = [
        "forest_attention.cc",
        "forest_attention.h",
        "packed_batch.cc",
    ],
    hdrs = ["packed_batch.h"],
    deps = [
        ":facts",
        ":token_batch",
        "//model/kernels:custom_gradient",
        "//model/kernels:fused",
        "//model/kernels/matmul:gemm",
        "@deps//:absl",
    ],
)

cc_library(
    name = "safetensors",
    srcs = ["safetensors.cc"],
    hdrs = ["safetensors.h"],
    deps = [
        "//base:files",
        "//base:status",
        "//base:unique_fd",
        "@deps//:torch",
    ],
)

cc_library(
    name = "weights",
    hdrs = ["weights.h"],
    deps = [
        "//model/kernels:bfloat16_linear",
        "//model/kernels/matmul:linear",
    ],
)

cc_library(
    name = "config",
    srcs = [
        "config_reader.cc",
        "rope.cc",
    ],
    hdrs = [
        "config_reader.h",
        "rope.h",
    ],
    visibility = ["//model:__subpackages__"],
    deps = [
        "//base:json",
        "//base:status",
    ],
)

cc_library(
    name = "architecture",
    srcs = [
        "division.cc",
        "expert_exchange.cc",
        "experts.cc",
        "layers.cc",
        "routing.cc",
    ],
    hdrs = [
        "architecture.h",
        "division.h",
        "expert_exchange.h",
        "experts.h",
        "layers.h",
        "routing.h",
    ],
    visibility = ["//model:__subpackages__"],
    deps = [
        ":facts",
        ":token_batch",
        ":weights",
        "//model/kernels:custom_gradient",
        "//model/kernels:fused",
        "//model/kernels/matmul:products",
        "//model/ranks:collectives",
        "//model/text:tokenizer",
        "@deps//:absl",
    ],
)

cc_library(
    name = "blueprint",
    srcs = ["blueprint.cc"],
    hdrs = ["blueprint.h"],
    deps = [
        ":architecture",
        ":config",
        "//base:files",
        "//base:json",
        "//base:memory",
        "//model/llama",
        "//model/v41",
    ],
)

cc_library(
    name = "weight_files",
    srcs = ["weight_files.cc"],
    hdrs = ["weight_files.h"],
    deps = [
        ":blueprint",
        ":safetensors",
        "//base:files",
        "//model/kernels/matmul:products",
    ],
)

cc_library(
    name = "model",
    srcs = ["model.cc"],
    hdrs = ["model.h"],
    deps = [
        ":blueprint",
        ":facts",
        ":safetensors",
        ":token_batch",
        ":weight_files",
        ":weights",
        "//base:allocator",
        "//base:random",
        "//base:status",
        "//model/kernels:parallel_for",
        "@deps//:xxhash",
    ],
)

cc_library(
    name = "trained_weights",
    srcs = ["trained_weights.cc"],
    hdrs = ["trained_weights.h"],
    deps = [
        ":model",
        ":safetensors",
        "//base:json",
    ],
)

filegroup(
    name = "testdata",
    testonly = True,
    srcs = glob(["testdata/**"]),
)

cc_test(
    name = "model_test",
    srcs = [
        "model_test.cc",
        "serving_test.cc",
    ],
    data = [":testdata"],
    env = {"OMP_WAIT_POLICY": "passive"},  # Its two threads may share a core with other tests.
    deps = [
        ":blueprint",
        ":model",
        ":packed_batch",
        ":safetensors",
        "//base:json",
        "//base:testing",
        "//model/kernels/paged:paged_attention",
    ],
)
