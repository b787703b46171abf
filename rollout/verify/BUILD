load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "verify",
    srcs = ["verify.cc"],
    hdrs = ["verify.h"],
    deps = [
        "//base:status",
        "//rollout/job",
        "//rollout/record",
        "//rollout/scheduler",
        "//storage:ledger",
        "@deps//:absl",
    ],
)

cc_test(
    name = "verify_test",
    size = "small",
    srcs = ["verify_test.cc"],
    deps = [
        ":verify",
        "//base:files",
        "//base:testing",
        "@deps//:protobuf",
    ],
)
