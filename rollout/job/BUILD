load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "changes",
    srcs = ["changes.cc"],
    hdrs = ["changes.h"],
    deps = [
        ":job",
        "//base:status",
        "//proto:ledger",
        "@deps//:absl",
        "@deps//:protobuf",
    ],
)

cc_library(
    name = "inputs",
    srcs = ["inputs.cc"],
    hdrs = ["inputs.h"],
    deps = [
        ":job",
        "//base:files",
        "//base:status",
        "//base:subprocess",
        "//model/text:chat_format",
        "//proto:ledger",
        "//rollout/episode:tools",
        "//rollout/scheduler:epoch_order",
        "//rollout/tasks",
        "//storage:ledger",
        "@deps//:absl",
    ],
)

cc_library(
    name = "job",
    srcs = ["job.cc"],
    hdrs = ["job.h"],
    deps = [
        ":toml_schema",
        "//base:files",
        "//base:status",
        "//proto:job",
        "//proto:ledger",
        "//proto:worker",
        "@deps//:absl",
    ],
)

cc_library(
    name = "toml_schema",
    srcs = ["toml_schema.cc"],
    hdrs = ["toml_schema.h"],
    deps = [
        "//base:files",
        "//base:status",
        "//base:text",
        "//proto:job",
        "@deps//:absl",
        "@deps//:protobuf",
    ],
)

cc_test(
    name = "job_test",
    size = "small",
    srcs = ["job_test.cc"],
    deps = [
        ":job",
        ":toml_schema",
        "//base:files",
        "//base:testing",
    ],
)
