load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = [
    "//sandbox:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "spawner",
    hdrs = ["spawner.h"],
)

cc_library(
    name = "confined",
    srcs = ["host.cc"],
    hdrs = ["host.h"],
    deps = ["//sandbox/container:host"],
)
