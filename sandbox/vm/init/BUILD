load("//tools/bazel_rules:cc.bzl", "cc_library")

# Linked into a static program.
cc_library(
    name = "init",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    precompiled = False,
    visibility = ["//tools/sandbox:__pkg__"],
    deps = [
        "//sandbox/container:spawn_protocol",
        "//sandbox/guest",
        "//sandbox/vm/link",
    ],
)
