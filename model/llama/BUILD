load("//tools/bazel_rules:cc.bzl", "cc_library")

cc_library(
    name = "llama",
    srcs = [
        "config.cc",
        "llama.cc",
    ],
    hdrs = [
        "config.h",
        "llama.h",
    ],
    visibility = ["//model:__pkg__"],
    deps = [
        "//base:status",
        "//model:architecture",
        "//model:config",
    ],
)
