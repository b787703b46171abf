load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "manager",
    hdrs = ["manager.h"],
    deps = ["//proto:job"],
)

cc_library(
    name = "time_limit",
    srcs = ["time_limit.cc"],
    hdrs = ["time_limit.h"],
    deps = [
        "//base:status",
        "@deps//:absl",
    ],
)

cc_library(
    name = "kubernetes",
    srcs = [
        "kubernetes.cc",
        "kubernetes_names.h",
        "kubernetes_objects.cc",
        "kubernetes_objects.h",
    ],
    copts = ["-O0"],  # It only waits for kubectl.
    deps = [
        ":manager",
        ":time_limit",
        "//base:files",
        "//base:json",
        "//base:status",
        "//base:subprocess",
        "//base:text",
        "//base:unique_fd",
        "@deps//:absl",
    ],
)

cc_library(
    name = "submission",
    srcs = ["submission.cc"],
    hdrs = ["submission.h"],
    deps = [
        "//base:files",
        "//base:json",
        "//base:run_identity",
        "//base:sha256",
        "//base:status",
        "//rollout/record:run_folder",
        "//sandbox/service:keys",
        "//tools/launcher:run_lock",
        "@deps//:absl",
    ],
)

cc_library(
    name = "cluster",
    srcs = [
        "cluster_run.cc",
        "coordinator_role.cc",
        "plan.cc",
        "role.cc",
        "role_context.h",
        "sandbox_role.cc",
        "service_process.cc",
        "service_process.h",
        "shell_command.h",
        "slurm.cc",
        "slurm_script.cc",
        "slurm_script.h",
        "worker_role.cc",
    ],
    hdrs = [
        "cluster_run.h",
        "plan.h",
        "role.h",
    ],
    copts = ["-O0"],  # It only waits for other processes.
    deps = [
        ":kubernetes",
        ":manager",
        ":submission",
        ":time_limit",
        "//base:clock",
        "//base:files",
        "//base:layout",
        "//base:rpc",
        "//base:sha256",
        "//base:shell_word",
        "//base:status",
        "//base:subprocess",
        "//base:text",
        "//sandbox/service:keys",
        "//storage:ledger",
        "//tools/launcher",
        "//tools/launcher:signal_queue",
        "@deps//:absl",
    ],
)
