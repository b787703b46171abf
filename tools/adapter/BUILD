load("//tools/bazel_rules:cc.bzl", "cc_binary", "cc_library")

cc_library(
    name = "servers",
    srcs = [
        "chat_endpoint.cc",
        "link.cc",
        "sglang.cc",
        "token_server.cc",
        "token_server.h",
        "vllm.cc",
    ],
    hdrs = [
        "link.h",
        "server.h",
    ],
    copts = ["-O1"],  # Half the compile time, and it mostly waits.
    deps = [
        "//api:endpoint",
        "//base:clock",
        "//base:json",
        "//base:random",
        "//base:status",
        "//base/http:client",
        "//proto:worker",
    ],
)

cc_binary(
    name = "baton-adapter",
    srcs = [
        "adapter.cc",
        "adapter.h",
        "main.cc",
    ],
    copts = ["-O0"],  # CLI11 is slow to optimise.
    visibility = ["//tools:__pkg__"],
    deps = [
        ":servers",
        "//base:exceptions",
        "//base:host_name",
        "//base:rpc",
        "//proto:worker_grpc",
        "//tools/worker:heartbeat",
        "//trainer:checkpoint_files",
    ],
)
