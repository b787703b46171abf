load("//tools/bazel_rules:cc.bzl", "cc_binary", "cc_library")

cc_binary(
    name = "baton-floor",
    srcs = ["floor.cc"],
    features = ["fully_static_link"],
    deps = ["//sandbox/container:spawner"],
)

cc_library(
    name = "sandbox",
    srcs = glob(
        ["*.cc"],
        exclude = ["floor.cc"],
    ),
    hdrs = glob(["*.h"]),
    copts = ["-O0"],  # It only waits for others.
    visibility = ["//tools/bench:__subpackages__"],
    deps = [
        "//base:clock",
        "//base:files",
        "//base:json",
        "//base:layout",
        "//base:machine_memory",
        "//base:rpc",
        "//base:subprocess",
        "//proto:sandbox_grpc",
        "//proto:sandbox_session_grpc",
        "//sandbox/container:host",
        "//sandbox/service:protocol",
        "//tools/bench:figures",
        "//tools/sandbox:installation",
    ],
)
