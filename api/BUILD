load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//api:__subpackages__",
    "//audit:__subpackages__",
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "completions",
    srcs = ["completions.cc"],
    hdrs = ["completions.h"],
    copts = ["-O1"],
    deps = [
        ":chat",
        "//base:text",
    ],
)

cc_library(
    name = "endpoint",
    srcs = ["endpoint.cc"],
    hdrs = ["endpoint.h"],
    deps = ["//base:json"],
)

cc_library(
    name = "chat",
    srcs = [
        "anthropic_reply.cc",
        "anthropic_request.cc",
        "fields.cc",
        "openai_reply.cc",
        "openai_request.cc",
        "request_parts.cc",
    ],
    hdrs = [
        "anthropic.h",
        "chat.h",
        "fields.h",
        "openai.h",
        "request_parts.h",
    ],
    deps = [
        "//base:json",
        "//base:status",
        "//model/text:message",
    ],
)

cc_test(
    name = "api_test",
    size = "small",
    srcs = ["api_test.cc"],
    deps = [
        ":chat",
        "//base:random",
        "//base:testing",
    ],
)
