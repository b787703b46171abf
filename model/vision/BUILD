load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = ["//model:__subpackages__"])

cc_library(
    name = "vision",
    srcs = ["image_encoder.cc"],
    hdrs = ["image_encoder.h"],
    deps = [
        "//model:architecture",
        "//model/image",
    ],
)
