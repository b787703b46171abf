load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "scheduler",
    srcs = [
        "page_allocator.cc",
        "prefix_cache.cc",
        "scheduler.cc",
    ],
    hdrs = [
        "page_allocator.h",
        "prefix_cache.h",
        "scheduler.h",
    ],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "sampler",
    hdrs = ["sampler.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "engine",
    hdrs = ["engine.h"],
    deps = [
        ":sampler",
        ":scheduler",
        "//proto:worker",
    ],
)
