load("//tools/bazel_rules:cc.bzl", "cc_binary")

package(default_visibility = ["//tools:__pkg__"])

cc_binary(
    name = "baton",
    srcs = [
        "main.cc",
        "record_commands.cc",
        "record_commands.h",
        "replay_command.cc",
        "replay_command.h",
        "run_commands.cc",
        "run_commands.h",
        "viewer_commands.cc",
        "viewer_commands.h",
    ],
    deps = [
        "//base:blocking_call",
        "//base:exceptions",
        "//base:files",
        "//base:host_name",
        "//base:json",
        "//base:layout",
        "//base:status",
        "//base:text",
        "//base:version",
        "//proto:sandbox_grpc",
        "//rollout/diagnosis",
        "//rollout/episode",
        "//rollout/job",
        "//rollout/record",
        "//rollout/report",
        "//rollout/verify",
        "//storage:blob_store",
        "//tools/init",
        "//tools/launcher",
        "//tools/launcher:run_lock",
        "//tools/launcher:signal_queue",
        "//tools/viewer",
        "//trainer:checkpoint_files",
        "@deps//:absl",
    ],
)
