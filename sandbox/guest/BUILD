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
        "watch/call_trap.cc",
        "watch/call_trap.h",
        "watch/caller.cc",
        "watch/caller.h",
        "watch/destinations.cc",
        "watch/destinations.h",
        "watch/evidence_log.cc",
        "watch/evidence_log.h",
        "watch/inspection.cc",
        "watch/inspection.h",
        "watch/missed_lookups.cc",
        "watch/missed_lookups.h",
        "watch/openat2.h",
        "watch/path_lookup.cc",
        "watch/path_lookup.h",
        "watch/watched_paths.cc",
        "watch/watched_paths.h",
        "watch/witness.cc",
        "watch/witness.h",
    ],
    hdrs = [
        "bounded_output.h",
        "files.h",
        "guest.h",
        "shell_state.h",
    ],
    deps = [
        ":protocol",
        "//base:path_set",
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
