load("//tools/bazel_rules:cc.bzl", "cc_binary")

package(default_visibility = ["//tools:__pkg__"])

cc_binary(
    name = "baton-coordinator",
    srcs = ["main.cc"],
    deps = [
        "//audit/proof",
        "//base:status",
        "//rollout/backup",
        "//rollout/coordinator",
        "//tools/cluster:submission",
        "//tools/launcher:run_lock",
        "//tools/launcher:signal_queue",
    ],
)
