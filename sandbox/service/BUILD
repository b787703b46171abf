load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = [
    "//sandbox/gateway:__pkg__",
    "//tools:__subpackages__",
])

cc_library(
    name = "protocol",
    hdrs = ["protocol.h"],
    visibility = [
        "//sandbox:__subpackages__",
        "//tools/bench/sandbox:__pkg__",
    ],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "keys",
    srcs = ["keys.cc"],
    hdrs = ["keys.h"],
    deps = [
        ":protocol",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "@deps//:crypto",
        "@deps//:grpc",
    ],
)

cc_library(
    name = "projects",
    srcs = ["projects.cc"],
    hdrs = ["projects.h"],
    copts = ["-O0"],  # The parser is slow to optimise, and runs once.
    deps = [
        ":keys",
        "//base:text",
        "//base:toml",
    ],
)

cc_library(
    name = "remote",
    srcs = [
        "address.cc",
        "announcement.cc",
        "remote.cc",
    ],
    hdrs = [
        "address.h",
        "announcement.h",
        "remote.h",
    ],
    copts = ["-O1"],
    deps = [
        ":protocol",
        "//base:clock",
        "//base:files",
        "//base:json",
        "//base:rpc",
        "//base:tls",
        "@deps//:curl",
    ],
)

cc_library(
    name = "front",
    srcs = [
        "front.cc",
        "metrics.cc",
        "quota.cc",
    ],
    hdrs = [
        "front.h",
        "metrics.h",
        "quota.h",
    ],
    copts = ["-O1"],
    deps = [
        ":keys",
        ":projects",
        ":remote",
        "//base:machine_memory",
        "//base:memory",
        "//proto:sandbox_cluster_grpc",
        "//sandbox",
        "//sandbox/http",
        "@deps//:prometheus",
    ],
)

cc_library(
    name = "service",
    srcs = [
        "blob_service.cc",
        "blob_service.h",
        "fenced_relay.cc",
        "fenced_relay.h",
        "node_control.cc",
        "node_control.h",
        "owners.cc",
        "project_calls.cc",
        "project_calls.h",
        "project_images.cc",
        "project_images.h",
        "service.cc",
    ],
    hdrs = [
        "owners.h",
        "service.h",
    ],
    copts = ["-O1"],
    deps = [
        ":front",
        "//base:clock",
        "//base:host_name",
        "//base/egress",
        "//proto:sandbox_blobs_grpc",
        "//sandbox",
        "//sandbox:server",
        "//sandbox/network",
        "//sandbox/session",
    ],
)

cc_library(
    name = "proxy",
    srcs = [
        "errand.cc",
        "errand.h",
        "gateway_calls.cc",
        "gateway_calls.h",
        "placed_ids.cc",
        "placed_ids.h",
        "proxy.cc",
    ],
    hdrs = ["proxy.h"],
    copts = ["-O1"],
    deps = [
        ":keys",
        ":remote",
        "//base:text",
        "//proto:sandbox_blobs_grpc",
        "//proto:sandbox_cluster_grpc",
        "//proto:sandbox_grpc",
        "//sandbox",
        "//sandbox/container:host",
    ],
)
