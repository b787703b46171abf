load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = [
    "//sandbox:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "spawn_protocol",
    hdrs = [
        "landlock.h",
        "seat_user.h",
        "spawn_protocol.h",
    ],
    visibility = ["//visibility:private"],
    deps = ["//base:unique_fd"],
)

# Linked into a static program.
cc_library(
    name = "spawner",
    srcs = ["spawner.cc"],
    hdrs = ["spawner.h"],
    precompiled = False,
    deps = [
        ":spawn_protocol",
        "//sandbox/container:spawn_protocol",
        "//sandbox/container:spawner",
        "//sandbox/guest",
        "//sandbox/guest:protocol",
    ],
)

cc_library(
    name = "confined",
    srcs = [
        "host.cc",
        "image_plan.cc",
        "image_plan.h",
        "seat.cc",
        "seat.h",
        "seat_pool.cc",
        "seat_pool.h",
        "trees.cc",
        "trees.h",
        "users.cc",
        "users.h",
    ],
    hdrs = ["host.h"],
    deps = [
        ":spawn_protocol",
        "//base:clock",
        "//base:files",
        "//base:layout",
        "//base:sha256",
        "//base:status",
        "//base:subprocess",
        "//base:unique_fd",
        "//sandbox/container:host",
        "//sandbox/container:spawn_protocol",
        "//sandbox/guest:protocol",
    ],
)
