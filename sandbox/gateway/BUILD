load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//sandbox:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "placement",
    srcs = ["placement.cc"],
    hdrs = ["placement.h"],
    deps = [
        "//base:random",
        "@deps//:absl",
    ],
)

cc_test(
    name = "placement_test",
    srcs = ["placement_test.cc"],
    deps = [
        ":placement",
        "//base:random",
        "//base:testing",
    ],
)

cc_library(
    name = "gateway",
    srcs = [
        "dispatcher.cc",
        "dispatcher.h",
        "gateway.cc",
        "node_call.cc",
        "node_call.h",
        "node_forwarder.cc",
        "node_table.cc",
        "node_watcher.cc",
        "project_load.cc",
        "project_load.h",
        "services.h",
        "session_forwarders.cc",
    ],
    hdrs = [
        "gateway.h",
        "node_table.h",
        "node_watcher.h",
    ],
    copts = ["-O1"],  # Half the compile time, and the work is done in gRPC.
    deps = [
        ":placement",
        "//base:clock",
        "//base:rpc",
        "//base:text",
        "//proto:sandbox_blobs_grpc",
        "//proto:sandbox_cluster_grpc",
        "//proto:sandbox_grpc",
        "//proto:sandbox_session_grpc",
        "//sandbox",
        "//sandbox/service:front",
        "//sandbox/service:projects",
        "//sandbox/service:remote",
    ],
)
