load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "agent",
    srcs = ["agent.cc"],
    hdrs = ["agent.h"],
    deps = [
        ":tools",
        "//base:text",
        "//model/text:chat_format",
        "//proto:ledger",
        "//rollout/job",
        "//rollout/record:rollout",
        "//rollout/tasks",
        "@deps//:absl",
    ],
)

cc_library(
    name = "commands",
    srcs = ["commands.cc"],
    hdrs = ["commands.h"],
    deps = [
        ":tools",
        "//base:status",
        "//proto:ledger",
        "//rollout/record:rollout",
        "@deps//:absl",
    ],
)

cc_library(
    name = "file_changes",
    srcs = ["file_changes.cc"],
    hdrs = ["file_changes.h"],
    deps = ["//proto:sandbox"],
)

cc_library(
    name = "sandbox_specs",
    srcs = ["sandbox_specs.cc"],
    hdrs = ["sandbox_specs.h"],
    deps = [
        ":file_changes",
        ":tools",
        "//proto:ledger",
        "//rollout/record:rollout",
        "@deps//:absl",
    ],
)

cc_library(
    name = "tools",
    srcs = ["tools.cc"],
    hdrs = ["tools.h"],
    deps = [
        ":file_changes",
        "//base:json",
        "//base:status",
        "//base:text",
        "//model/text:chat_format",
        "//proto:ledger",
        "@deps//:absl",
    ],
)

cc_library(
    name = "verifier",
    srcs = ["verifier.cc"],
    hdrs = ["verifier.h"],
    deps = [
        ":file_changes",
        "//base:random",
        "//base:text",
        "//proto:ledger",
        "//rollout/record:rollout",
        "@deps//:absl",
    ],
)

cc_test(
    name = "episode_test",
    size = "small",
    srcs = ["agent_test.cc"],
    data = ["//examples:quickstart_model"],
    deps = [
        ":agent",
        ":tools",
        "//base:testing",
    ],
)
