load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//audit:__subpackages__",
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "episode",
    srcs = [
        "agent.cc",
        "commands.cc",
        "endpoint_agent.cc",
        "file_changes.cc",
        "harbor_rules.cc",
        "harbor_rules.h",
        "harness_commands.cc",
        "image_output.cc",
        "own_tools.cc",
        "own_tools.h",
        "room.cc",
        "sandbox_specs.cc",
        "tools.cc",
        "verifier.cc",
        "watched_paths.cc",
    ],
    hdrs = [
        "agent.h",
        "commands.h",
        "endpoint_agent.h",
        "file_changes.h",
        "harness_commands.h",
        "image_output.h",
        "reviewer.h",
        "room.h",
        "sandbox_specs.h",
        "tools.h",
        "verifier.h",
        "watched_paths.h",
    ],
    deps = [
        "//api:endpoint",
        "//base:clock",
        "//base:json",
        "//base:path_set",
        "//base:random",
        "//base:sha256",
        "//base:shell_word",
        "//base:status",
        "//base:text",
        "//model/image",
        "//model/text:chat_format",
        "//proto:ledger",
        "//proto:sandbox",
        "//rollout/harness:request",
        "//rollout/job",
        "//rollout/record",
        "//rollout/tasks",
        "@deps//:absl",
    ],
)

cc_test(
    name = "episode_test",
    size = "small",
    srcs = ["agent_test.cc"],
    data = [
        "//examples:quickstart_model",
        "//model/image:testdata",
    ],
    deps = [
        ":episode",
        "//base:files",
        "//base:testing",
    ],
)
