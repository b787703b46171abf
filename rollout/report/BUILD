load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = [
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "report",
    srcs = [
        "atif_json.cc",
        "atif_json.h",
        "export.cc",
        "metrics_log.cc",
        "progress_display.cc",
        "rollout_json.cc",
        "summary.cc",
        "summary_text.cc",
    ],
    hdrs = [
        "export.h",
        "metrics_json.h",
        "metrics_log.h",
        "progress_display.h",
        "rollout_json.h",
        "summary.h",
        "summary_text.h",
    ],
    implementation_deps = ["//rollout/backup:standing"],
    deps = [
        "//base:clock",
        "//base:files",
        "//base:json",
        "//base:shell_word",
        "//base:status",
        "//base:text",
        "//base:unique_fd",
        "//model/image",
        "//proto:ledger",
        "//rollout/episode",
        "//rollout/job",
        "//rollout/record",
        "//rollout/record:run_folder",
        "//rollout/scheduler",
        "//storage:ledger",
        "@deps//:absl",
        "@deps//:protobuf",
    ],
)
