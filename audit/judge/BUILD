load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = [
    "//audit:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "judge",
    srcs = [
        "chat_client.cc",
        "chat_client.h",
        "judge.cc",
        "question.cc",
        "question.h",
    ],
    hdrs = ["judge.h"],
    deps = [
        "//api:endpoint",
        "//audit:types",
        "//base:json",
        "//base:status",
        "//base/http:client",
        "@deps//:absl",
    ],
)
