load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//sandbox:__subpackages__"])

# Linked into a static program.
cc_library(
    name = "link",
    srcs = ["multiplexer.cc"],
    hdrs = [
        "multiplexer.h",
        "protocol.h",
    ],
    precompiled = False,
    deps = ["//sandbox/guest:protocol"],
)

cc_test(
    name = "multiplexer_test",
    srcs = ["multiplexer_test.cc"],
    deps = [
        ":link",
        "@deps//:gtest_main",
    ],
)
