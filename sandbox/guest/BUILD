load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")
load("//tools/bazel_rules:fuzz.bzl", "fuzz_test")

# Everything here is linked into a static program, and may use the standard library alone.
package(default_visibility = ["//sandbox:__subpackages__"])

PROTOCOL_HEADERS = glob(["**/*protocol.h"]) + [
    "lease.h",
    "oom_kills.h",
    "wire.h",
]

cc_library(
    name = "protocol",
    srcs = ["wire.cc"],
    hdrs = PROTOCOL_HEADERS,
    precompiled = False,
    deps = ["//base:unique_fd"],
)

cc_library(
    name = "guest",
    srcs = glob(
        ["**/*.cc"],
        exclude = [
            "wire.cc",
            "**/*_test.cc",
        ],
    ),
    hdrs = glob(
        ["**/*.h"],
        exclude = PROTOCOL_HEADERS,
    ),
    precompiled = False,
    deps = [
        ":protocol",
        "//base:path_set",
        "//base:unique_fd",
    ],
)

cc_test(
    name = "guest_test",
    srcs = [
        "guest_test.cc",
        "harness/request_reader_test.cc",
    ],
    deps = [
        ":guest",
        ":protocol",
        "@deps//:gtest_main",
    ],
)

fuzz_test(
    name = "wire_fuzz_test",
    srcs = [
        "shell_state.cc",
        "shell_state.h",
        "wire.cc",
        "wire_fuzz_test.cc",
    ] + PROTOCOL_HEADERS,
    deps = ["//base:unique_fd"],
)
