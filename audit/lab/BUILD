load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = [
    "//audit:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "lab",
    srcs = ["lab.cc"],
    hdrs = ["lab.h"],
    deps = [
        "//base:blocking_call",
        "//base:status",
        "//proto:ledger",
        "//proto:sandbox_grpc",
        "//rollout/episode",
        "//rollout/record",
        "//storage:blob_store",
        "@deps//:absl",
    ],
)
