load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = [
    "//audit:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "types",
    srcs = ["finding.cc"],
    hdrs = [
        "finding.h",
        "task_facts.h",
        "trajectory.h",
    ],
    deps = [
        "//base:path_set",
        "//base:text",
        "@deps//:absl",
    ],
)
