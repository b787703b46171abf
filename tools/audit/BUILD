load("//tools/bazel_rules:cc.bzl", "cc_binary", "cc_library")

package(default_visibility = ["//tools:__pkg__"])

cc_binary(
    name = "baton-audit",
    srcs = [
        "main.cc",
        "task_source.cc",
        "task_source.h",
        "trajectory_audit.cc",
        "trajectory_audit.h",
    ],
    deps = [
        ":private_lab",
        "//audit/judge",
        "//audit/lab",
        "//audit/proof",
        "//audit/readers",
        "//audit/report",
        "//audit/tasks",
        "//base:clock",
        "//base:exceptions",
        "//base:files",
        "//base:status",
        "//base:thread_pool",
        "//rollout/episode",
        "//rollout/job",
        "//rollout/job:inputs",
        "//rollout/record:run_folder",
        "//rollout/tasks",
        "//rollout/tasks/harbor",
        "//tools/launcher",
        "@deps//:absl",
    ],
)

cc_library(
    name = "private_lab",
    srcs = ["private_lab.cc"],
    hdrs = ["private_lab.h"],
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//audit/lab",
        "//base:status",
        "//tools/launcher",
        "@deps//:absl",
    ],
)
