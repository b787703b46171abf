load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "batches",
    srcs = ["batches.cc"],
    hdrs = ["batches.h"],
    deps = [
        ":epoch_order",
        ":scheduler",
        "//base:random",
        "//base:status",
        "//proto:ledger",
        "//rollout/job",
        "//rollout/record",
        "//storage:ledger",
        "@deps//:absl",
    ],
)

cc_library(
    name = "epoch_order",
    hdrs = ["epoch_order.h"],
    deps = ["//base:random"],
)

cc_library(
    name = "scheduler",
    srcs = [
        "scheduler.cc",
        "task_mix.cc",
    ],
    hdrs = [
        "scheduler.h",
        "task_mix.h",
    ],
    deps = [
        ":epoch_order",
        "//base:random",
        "//proto:ledger",
        "@deps//:absl",
    ],
)

cc_library(
    name = "simulation",
    testonly = True,
    srcs = ["simulation.cc"],
    hdrs = ["simulation.h"],
    deps = [
        ":scheduler",
        "//base:random",
        "//base:status",
        "@deps//:absl",
    ],
)

cc_test(
    name = "scheduler_test",
    size = "medium",
    srcs = [
        "batches_test.cc",
        "scheduler_test.cc",
    ],
    deps = [
        ":batches",
        ":scheduler",
        ":simulation",
        "//base:files",
        "//base:testing",
        "//rollout/record",
        "@deps//:protobuf",
    ],
)
