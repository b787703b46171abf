load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "sandbox",
    srcs = [
        "change_recorder.cc",
        "evidence.cc",
        "evidence.h",
        "freezer.cc",
        "guest_link.cc",
        "lease.cc",
        "requests.cc",
        "sandbox.cc",
        "state_folder.cc",
    ],
    hdrs = [
        "change_recorder.h",
        "freezer.h",
        "guest_link.h",
        "lease.h",
        "requests.h",
        "sandbox.h",
        "state_folder.h",
        "stop_signals.h",
    ],
    deps = [
        "//base:clock",
        "//base:fault_point",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:unique_fd",
        "//proto:node_state",
        "//proto:sandbox",
        "//sandbox/container:host",
        "//sandbox/guest:protocol",
        "//storage:blob_store",
    ],
)

cc_library(
    name = "admission",
    srcs = ["admission.cc"],
    hdrs = ["admission.h"],
    visibility = ["//visibility:private"],
    deps = ["//base:files"],
)

cc_library(
    name = "server",
    srcs = [
        "journal.cc",
        "journal.h",
        "kept_sandbox.cc",
        "kept_sandbox.h",
        "node.cc",
        "node.h",
        "server.cc",
        "slot.cc",
        "slot.h",
    ],
    hdrs = ["server.h"],
    deps = [
        ":admission",
        ":sandbox",
        "//base:clock",
        "//base:fault_point",
        "//base:files",
        "//base:rpc",
        "//base:sha256",
        "//base:status",
        "//proto:sandbox_grpc",
    ],
)

cc_test(
    name = "restart_test",
    srcs = [
        "pause_test.cc",
        "restart_test.cc",
    ],
    shard_count = 2,  # Much of their time is spent waiting.
    deps = [
        "//proto:node_state",
        "//sandbox/testing:fixture",
    ],
)

cc_test(
    name = "sandbox_test",
    srcs = [
        "admission_test.cc",
        "change_recorder_test.cc",
        "commands_test.cc",
        "evidence_test.cc",
        "isolation_test.cc",
        "node_test.cc",
    ],
    # The image is outside Bazel's view: tools/setup/build makes it.
    deps = [
        ":admission",
        "//sandbox/testing:fixture",
        "//storage:blob_store",
    ],
)
