load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "staleness",
    srcs = ["staleness.cc"],
    hdrs = ["staleness.h"],
    deps = [
        ":rollout",
        "//base:status",
        "//storage:ledger",
        "@deps//:absl",
    ],
)

cc_library(
    name = "rollout",
    srcs = ["rollout.cc"],
    hdrs = ["rollout.h"],
    deps = [
        "//base:status",
        "//proto:ledger",
        "//storage:ledger",
        "@deps//:absl",
    ],
)

cc_library(
    name = "checkpoints",
    srcs = ["checkpoints.cc"],
    hdrs = ["checkpoints.h"],
    deps = [
        ":run_folder",
        "//base:files",
        "//base:status",
        "//proto:ledger",
    ],
)

cc_library(
    name = "run_folder",
    hdrs = ["run_folder.h"],
)

cc_library(
    name = "statistics",
    srcs = ["statistics.cc"],
    hdrs = ["statistics.h"],
    deps = [
        ":rollout",
        "@deps//:absl",
    ],
)
