load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = [
    "//audit:__subpackages__",
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "record",
    srcs = [
        "checkpoints.cc",
        "rollout.cc",
        "staleness.cc",
        "statistics.cc",
    ],
    hdrs = [
        "checkpoints.h",
        "moments.h",
        "phase_times.h",
        "rollout.h",
        "staleness.h",
        "statistics.h",
    ],
    deps = [
        ":run_folder",
        "//base:files",
        "//base:status",
        "//proto:ledger",
        "//storage:ledger",
        "@deps//:absl",
    ],
)

cc_library(
    name = "run_folder",
    hdrs = ["run_folder.h"],
)
