load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//inference:__subpackages__",
    "//model:__subpackages__",
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "tokenizer",
    hdrs = ["tokenizer.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "hub",
    hdrs = ["hub.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "message",
    hdrs = ["message.h"],
)

cc_library(
    name = "chat_format",
    hdrs = ["chat_format.h"],
    deps = [
        ":message",
        ":tokenizer",
    ],
)
