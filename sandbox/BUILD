load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//sandbox:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "sandbox",
    srcs = [
        "change_recorder.cc",
        "evidence.cc",
        "evidence.h",
        "guest_link.cc",
        "harness.h",
        "origin.cc",
        "platform.cc",
        "requests.cc",
        "root.cc",
        "sandbox.cc",
        "warm_pool.cc",
    ],
    hdrs = [
        "change_recorder.h",
        "freezer.h",
        "guest_link.h",
        "origin.h",
        "platform.h",
        "requests.h",
        "root.h",
        "sandbox.h",
        "stop_signals.h",
        "warm_pool.h",
    ],
    deps = [
        ":admission",
        ":backend_names",
        ":enclosure",
        "//base:clock",
        "//base:fault_point",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:unique_fd",
        "//base/egress",
        "//proto:image",
        "//proto:node_state",
        "//proto:sandbox",
        "//sandbox/confined",
        "//sandbox/container:host",
        "//sandbox/guest:protocol",
        "//sandbox/image",
        "//sandbox/network",
        "//sandbox/vm",
        "//storage:blob_store",
    ],
)

cc_library(
    name = "enclosure",
    srcs = [
        "container_enclosure.cc",
        "layer_folder.cc",
        "lease.cc",
        "state_folder.cc",
    ],
    hdrs = [
        "container_enclosure.h",
        "enclosure.h",
        "layer_folder.h",
        "lease.h",
        "state_folder.h",
    ],
    deps = [
        "//base:clock",
        "//base:files",
        "//base:status",
        "//proto:node_state",
        "//sandbox/container:host",
        "//sandbox/image",
        "//sandbox/network",
        "//storage:blob_store",
    ],
)

cc_library(
    name = "admission",
    srcs = ["admission.cc"],
    hdrs = ["admission.h"],
    visibility = ["//visibility:private"],
    deps = [
        "//base:files",
        "//base:machine_memory",
    ],
)

cc_library(
    name = "server",
    srcs = [
        "journal.cc",
        "kept_sandbox.cc",
        "node.cc",
        "node_service.cc",
        "server.cc",
        "slot.cc",
    ],
    hdrs = [
        "journal.h",
        "kept_sandbox.h",
        "node.h",
        "node_service.h",
        "server.h",
        "slot.h",
    ],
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

cc_library(
    name = "backend_names",
    hdrs = ["backend_names.h"],
)
