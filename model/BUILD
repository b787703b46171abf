load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//inference:__subpackages__",
    "//model:__subpackages__",
    "//tools:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "facts",
    hdrs = ["facts.h"],
)

cc_library(
    name = "token_batch",
    hdrs = ["token_batch.h"],
    deps = ["@deps//:torch"],
)

cc_library(
    name = "packed_batch",
    hdrs = ["packed_batch.h"],
    deps = [
        ":facts",
        ":token_batch",
    ],
)

cc_library(
    name = "safetensors",
    hdrs = ["safetensors.h"],
    deps = [
        "//base:status",
        "//base:unique_fd",
        "@deps//:torch",
    ],
)

cc_library(
    name = "weights",
    hdrs = ["weights.h"],
    deps = ["//model/kernels:linear"],
)

cc_library(
    name = "model",
    hdrs = ["model.h"],
    deps = [
        ":facts",
        ":token_batch",
        ":weights",
        "//base:status",
    ],
)
