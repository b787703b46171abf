load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "launcher",
    srcs = [
        "changed_run.cc",
        "external_trainer.cc",
        "external_trainer.h",
        "local_launcher.cc",
        "local_node.cc",
        "new_run.cc",
        "restart_budget.cc",
        "run_control.cc",
        "run_images.cc",
    ],
    hdrs = [
        "changed_run.h",
        "local_launcher.h",
        "local_node.h",
        "log_file.h",
        "new_run.h",
        "restart_budget.h",
        "run_control.h",
        "run_images.h",
    ],
    deps = [
        ":run_lock",
        ":signal_queue",
        "//base:blocking_call",
        "//base:clock",
        "//base:files",
        "//base:json",
        "//base:layout",
        "//base:process_handle",
        "//base:sha256",
        "//base:status",
        "//base:subprocess",
        "//base:text",
        "//base:unique_fd",
        "//model/text:hub",
        "//proto:ledger",
        "//proto:sandbox_grpc",
        "//rollout/job",
        "//rollout/job:inputs",
        "//rollout/record",
        "//rollout/record:run_folder",
        "//rollout/scheduler:batches",
        "//sandbox",
        "//sandbox/image",
        "//storage:ledger",
        "//trainer:checkpoint_files",
        "@deps//:absl",
    ],
)

cc_library(
    name = "run_lock",
    srcs = ["run_lock.cc"],
    hdrs = ["run_lock.h"],
    deps = [
        "//base:files",
        "//base:host_name",
        "//base:json",
        "//base:status",
        "//base:unique_fd",
        "//rollout/record:run_folder",
        "@deps//:absl",
    ],
)

cc_library(
    name = "signal_queue",
    srcs = ["signal_queue.cc"],
    hdrs = ["signal_queue.h"],
    deps = ["@deps//:absl"],
)
