load("//tools/bazel_rules:cc.bzl", "cc_library")

cc_library(
    name = "monitor",
    srcs = [
        "prometheus_metrics.cc",
        "tensorboard_log.cc",
    ],
    hdrs = [
        "prometheus_metrics.h",
        "tensorboard_log.h",
    ],
    copts = ["-O1"],
    implementation_deps = [
        "//base/http:guard",
        "//rollout/backup:standing",
        "//rollout/job:prometheus_access",
    ],
    visibility = [
        "//rollout/coordinator:__pkg__",
        "//tools/cli:__pkg__",
    ],
    deps = [
        "//base:files",
        "//base:status",
        "//base:text",
        "//base/http:listener",
        "//proto:ledger",
        "//proto:tensorboard",
        "//rollout/job",
        "//rollout/record",
        "//rollout/record:run_folder",
        "//storage:ledger",
        "@deps//:absl",
        "@deps//:prometheus",
    ],
)
