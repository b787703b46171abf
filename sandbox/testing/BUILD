load("//tools/bazel_rules:cc.bzl", "cc_binary", "cc_library")

package(
    default_testonly = True,
    default_visibility = ["//sandbox:__subpackages__"],
)

cc_library(
    name = "node_process",
    srcs = ["node_process.cc"],
    hdrs = ["node_process.h"],
    copts = ["-O0"],
    data = [
        "as_ordinary_user.sh",
        "//tools/sandbox:baton-guest",
        "//tools/sandbox:baton-sandbox",
    ],
    deps = [
        "//base:files",
        "//base:rpc",
        "//base:status",
        "//base:subprocess",
        "//proto:sandbox_grpc",
        "//sandbox/container:host",
    ],
)

cc_library(
    name = "host_view",
    srcs = ["host_view.cc"],
    hdrs = ["host_view.h"],
    copts = ["-O0"],
    deps = ["//base:files"],
)

cc_library(
    name = "fixture",
    hdrs = ["fixture.h"],
    deps = [
        ":host_view",
        ":node_process",
        "//base:testing",
    ],
)

cc_binary(
    name = "restart_cost",
    srcs = ["restart_cost.cc"],
    copts = ["-O0"],
    deps = [
        ":host_view",
        ":node_process",
        "//base:clock",
    ],
)

cc_binary(
    name = "rollout_cost",
    srcs = ["rollout_cost.cc"],
    copts = ["-O0"],
    deps = [":node_process"],
)
