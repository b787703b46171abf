load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//sandbox:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "network",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//base:clock",
        "//base:status",
        "//base:unique_fd",
        "//base/egress",
        "//proto:sandbox",
        "//sandbox/guest:protocol",
    ],
)

cc_test(
    name = "relay_test",
    srcs = ["relay_test.cc"],
    deps = [
        ":network",
        "//sandbox/testing:fixture",
    ],
)
