load("//tools/bazel_rules:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//inference:__subpackages__",
    "//model:__subpackages__",
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "tokenizer",
    srcs = [
        "added_tokens.cc",
        "added_tokens.h",
        "bpe.cc",
        "bpe.h",
        "pre_tokenizer.cc",
        "pre_tokenizer.h",
        "regex.cc",
        "regex.h",
        "tokenizer.cc",
    ],
    hdrs = ["tokenizer.h"],
    deps = [
        ":unicode",
        "//base:files",
        "//base:json",
        "//base:status",
        "//base:text",
        "@deps//:icu",
        "@deps//:pcre2",
    ],
)

cc_library(
    name = "unicode",
    srcs = ["unicode.cc"],
    hdrs = ["unicode.h"],
    visibility = ["//visibility:private"],
    deps = [
        "@deps//:absl",
        "@deps//:icu",
    ],
)

cc_library(
    name = "hub",
    srcs = [
        "hub.cc",
        "hub_client.cc",
        "hub_client.h",
    ],
    hdrs = ["hub.h"],
    deps = [
        "//base:files",
        "//base:json",
        "//base:status",
        "//base:unique_fd",
        "@deps//:crypto",
        "@deps//:curl",
    ],
)

cc_library(
    name = "message",
    hdrs = ["message.h"],
    visibility = ["//visibility:public"],
)

cc_library(
    name = "chat_format",
    srcs = [
        "chat_format.cc",
        "chatml_format.cc",
        "llama3_format.cc",
        "plain_format.cc",
        "tool_json.cc",
        "tool_json.h",
        "turn_format.cc",
        "turn_format.h",
        "v41_format.cc",
    ],
    hdrs = ["chat_format.h"],
    deps = [
        ":message",
        ":tokenizer",
        ":unicode",
        "//base:fences",
        "//base:files",
        "//base:json",
        "//base:json_scan",
        "//base:status",
        "//base:text",
    ],
)

cc_binary(
    name = "probe",
    testonly = True,
    srcs = ["probe.cc"],
    copts = ["-O0"],
    visibility = ["//visibility:private"],
    deps = [
        ":chat_format",
        ":hub",
        "//base:json",
        "//base:status",
    ],
)

cc_library(
    name = "test_tokenizer",
    testonly = True,
    hdrs = ["test_tokenizer.h"],
    deps = [
        ":tokenizer",
        "//base:json",
    ],
)

cc_test(
    name = "text_test",
    srcs = [
        "chat_format_test.cc",
        "tokenizer_test.cc",
    ],
    deps = [
        ":chat_format",
        ":test_tokenizer",
        ":tokenizer",
        "//base:files",
        "//base:json",
        "//base:random",
        "//base:testing",
    ],
)
