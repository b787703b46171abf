load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "keys",
    srcs = ["keys.cc"],
    hdrs = ["keys.h"],
    deps = [
        "//base:files",
        "//base:sha256",
        "//base:status",
        "@deps//:crypto",
    ],
)

cc_library(
    name = "service",
    srcs = [
        "address.cc",
        "address.h",
        "blob_service.cc",
        "blob_service.h",
        "fenced_relay.cc",
        "fenced_relay.h",
        "metrics.cc",
        "metrics.h",
        "owners.cc",
        "quota.cc",
        "service.cc",
    ],
    hdrs = [
        "owners.h",
        "quota.h",
        "service.h",
    ],
    deps = [
        ":keys",
        "//base:clock",
        "//base:machine_memory",
        "//base:memory",
        "//base:rpc",
        "//base/egress",
        "//proto:sandbox_blobs_grpc",
        "//sandbox",
        "//sandbox:server",
        "//sandbox/http",
        "//sandbox/network",
        "//sandbox/session",
        "@deps//:prometheus",
    ],
)

cc_library(
    name = "proxy",
    srcs = [
        "proxy.cc",
        "remote.cc",
        "remote.h",
    ],
    hdrs = ["proxy.h"],
    deps = [
        ":keys",
        "//base:clock",
        "//base:json",
        "//base:rpc",
        "//proto:sandbox_blobs_grpc",
        "//proto:sandbox_grpc",
        "//sandbox",
        "@deps//:curl",
    ],
)
