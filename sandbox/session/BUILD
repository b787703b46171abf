load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = [
    "//sandbox:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "session",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//base:clock",
        "//base:rpc",
        "//base:status",
        "//base:text",
        "//proto:sandbox_session_grpc",
        "//sandbox",
        "//sandbox:server",
        "//sandbox/guest:protocol",
    ],
)
