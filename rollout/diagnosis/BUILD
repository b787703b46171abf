load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "diagnosis",
    srcs = [
        "causes.h",
        "diagnosis.cc",
        "diagnosis_report.cc",
        "episode_causes.cc",
        "history.cc",
        "learning_causes.cc",
        "speed_causes.cc",
        "timeline.cc",
        "trend.cc",
    ],
    hdrs = [
        "diagnosis.h",
        "diagnosis_report.h",
        "history.h",
        "timeline.h",
        "trend.h",
    ],
    copts = ["-O1"],
    deps = [
        "//base:json",
        "//base:status",
        "//base:text",
        "//proto:ledger",
        "//rollout/job",
        "//rollout/record",
        "//rollout/report",
        "//storage:ledger",
        "@deps//:absl",
    ],
)

cc_test(
    name = "diagnosis_test",
    size = "small",
    srcs = ["diagnosis_test.cc"],
    deps = [
        ":diagnosis",
        "//base:random",
        "//base:testing",
    ],
)
