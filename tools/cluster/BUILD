load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "manager",
    hdrs = ["manager.h"],
    deps = ["//proto:job"],
)
