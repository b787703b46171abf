load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "egress",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = ["//base:status"],
)

cc_test(
    name = "policy_test",
    srcs = ["policy_test.cc"],
    deps = [
        ":egress",
        "//base:testing",
    ],
)
