load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

# Everything here is linked into a static program, and may use the standard library alone.
package(default_visibility = ["//sandbox:__subpackages__"])

cc_library(
    name = "protocol",
    srcs = ["wire.cc"],
    hdrs = [
        "lease.h",
        "oom_kills.h",
        "protocol.h",
        "wire.h",
    ],
    deps = ["//base:unique_fd"],
)

cc_library(
    name = "guest",
    srcs = [
        "children.cc",
        "children.h",
        "files.cc",
        "guest.cc",
        "node_link.cc",
        "node_link.h",
        "process_table.cc",
        "process_table.h",
        "shell.cc",
        "shell.h",
        "shell_state.cc",
    ],
    hdrs = [
        "bounded_output.h",
        "files.h",
        "guest.h",
        "shell_state.h",
    ],
    deps = [
        ":protocol",
        "//base:unique_fd",
    ],
)

cc_test(
    name = "guest_test",
    srcs = ["guest_test.cc"],
    deps = [
        ":guest",
        ":protocol",
        "@deps//:gtest_main",
    ],
)
