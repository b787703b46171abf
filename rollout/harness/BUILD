load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//rollout:__subpackages__"])

cc_library(
    name = "request",
    srcs = ["request.cc"],
    hdrs = ["request.h"],
    deps = [
        "//api:chat",
        "//base:json",
        "//base:sha256",
        "//base:status",
        "//proto:ledger",
    ],
)

cc_library(
    name = "harness",
    srcs = [
        "harness.cc",
        "history.cc",
        "history.h",
        "replies.cc",
        "replies.h",
    ],
    hdrs = ["harness.h"],
    deps = [
        ":request",
        "//api:chat",
        "//base:fences",
        "//base:random",
        "//base:text",
        "//model/text:chat_format",
        "//proto:ledger",
        "//rollout/episode",
        "//rollout/job",
        "//rollout/record",
    ],
)

cc_test(
    name = "harness_test",
    size = "small",
    srcs = ["harness_test.cc"],
    deps = [
        ":harness",
        "//base:files",
        "//base:json",
        "//base:random",
        "//base:testing",
        "//model/text:test_tokenizer",
    ],
)
