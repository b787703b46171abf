load("//tools/bazel_rules:cc.bzl", "cc_binary")

package(default_visibility = ["//tools:__pkg__"])

cc_binary(
    name = "baton-audit",
    srcs = [
        "main.cc",
        "private_lab.cc",
        "private_lab.h",
        "task_source.cc",
        "task_source.h",
        "trajectory_audit.cc",
        "trajectory_audit.h",
    ],
    deps = [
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
        "//tools/launcher",
        "@deps//:absl",
    ],
)
