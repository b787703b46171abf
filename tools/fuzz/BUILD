load("//tools/bazel_rules:cc.bzl", "cc_library")

cc_library(
    name = "fuzz",
    testonly = True,
    srcs = ["driver.cc"],
    hdrs = ["fuzz.h"],
    visibility = ["//visibility:public"],
)
