load("//tools/bazel_rules:cc.bzl", "cc_library")

cc_library(
    name = "prepare",
    srcs = [
        "prepare.cc",
        "task_checks.cc",
        "task_checks.h",
    ],
    hdrs = ["prepare.h"],
    copts = ["-O0"],  # The time goes into builds and sandboxes.
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//audit/lab",
        "//base:files",
        "//base:json",
        "//base:layout",
        "//base:memory",
        "//base:sha256",
        "//base:status",
        "//base:text",
        "//rollout/episode",
        "//rollout/job",
        "//rollout/job:inputs",
        "//tools/audit:private_lab",
        "//tools/launcher",
        "@deps//:absl",
    ],
)
