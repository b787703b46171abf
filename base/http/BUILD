load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "message",
    hdrs = ["message.h"],
    deps = ["@deps//:absl"],
)

cc_library(
    name = "wire",
    srcs = ["wire.cc"],
    hdrs = ["wire.h"],
    deps = [
        "//base:status",
        "//base:tls",
        "@deps//:ssl",
    ],
)

# The one target that includes cpp-httplib, which is slow to compile.
cc_library(
    name = "conversation",
    srcs = ["conversation.cc"],
    hdrs = ["conversation.h"],
    copts = ["-O1"],
    deps = [
        ":message",
        ":wire",
        "//base:clock",
        "//base:unique_fd",
    ],
)

cc_library(
    name = "listener",
    srcs = ["listener.cc"],
    hdrs = ["listener.h"],
    deps = [
        ":conversation",
        "//base:status",
        "//base:tls",
    ],
)

cc_library(
    name = "guard",
    srcs = ["guard.cc"],
    hdrs = ["guard.h"],
    deps = [
        ":message",
        "//base:host_name",
        "@deps//:crypto",
    ],
)

cc_library(
    name = "client",
    srcs = ["client.cc"],
    hdrs = ["client.h"],
    deps = [
        ":message",
        "//base:clock",
        "@deps//:curl",
    ],
)
