load("@rules_cc//cc:defs.bzl", "cc_library")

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
    name = "linear",
    srcs = ["linear.cc"],
    hdrs = ["linear.h"],
    deps = ["@deps//:torch"],
)
