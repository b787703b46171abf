load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//audit:__subpackages__",
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "inputs",
    srcs = [
        "exclusions.cc",
        "exclusions.h",
        "inputs.cc",
        "row_layout.cc",
        "row_layout.h",
    ],
    hdrs = ["inputs.h"],
    deps = [
        ":job",
        "//base:files",
        "//base:json",
        "//base:status",
        "//base:subprocess",
        "//model/image:vision_config",
        "//model/text:chat_format",
        "//proto:ledger",
        "//rollout/episode",
        "//rollout/scheduler:epoch_order",
        "//rollout/tasks",
        "//rollout/tasks/harbor",
        "//storage:ledger",
        "@deps//:absl",
    ],
)

cc_library(
    name = "job",
    srcs = [
        "changes.cc",
        "job.cc",
        "servers.cc",
        "toml_schema.cc",
    ],
    hdrs = [
        "changes.h",
        "job.h",
        "servers.h",
        "toml_schema.h",
    ],
    implementation_deps = [":prometheus_access"],
    deps = [
        "//base:files",
        "//base:json",
        "//base:status",
        "//base:text",
        "//base:toml",
        "//proto:job",
        "//proto:ledger",
        "//proto:worker",
        "//rollout/record:run_folder",
        "@deps//:absl",
        "@deps//:protobuf",
    ],
)

cc_library(
    name = "prometheus_access",
    hdrs = ["prometheus_access.h"],
    deps = [
        "//base:status",
        "//base:tls",
        "//proto:job",
    ],
)

cc_test(
    name = "job_test",
    size = "small",
    srcs = ["job_test.cc"],
    deps = [
        ":job",
        "//base:files",
        "//base:testing",
    ],
)
