load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//sandbox:__subpackages__",
    "//tools/bench/sandbox:__pkg__",
])

cc_library(
    name = "spawn_protocol",
    hdrs = [
        "kernel.h",
        "spawn_protocol.h",
    ],
    deps = ["//base:unique_fd"],
)

# Linked into a static program.
cc_library(
    name = "spawner",
    srcs = [
        "confine.cc",
        "confine.h",
        "spawner.cc",
    ],
    hdrs = [
        "spawner.h",
        "steps.h",
    ],
    precompiled = False,
    visibility = [
        "//sandbox/confined:__pkg__",
        "//tools/bench/sandbox:__pkg__",
        "//tools/sandbox:__pkg__",
    ],
    deps = [
        ":spawn_protocol",
        "//base:unique_fd",
        "//sandbox/guest",
        "//sandbox/guest:protocol",
    ],
)

cc_library(
    name = "host",
    srcs = [
        "cgroup_mounts.cc",
        "cgroup_tree.cc",
        "cgroups.cc",
        "container.cc",
        "guest_socket.cc",
        "host.cc",
        "layer_mounts.cc",
        "reclaim.cc",
        "replace_file.cc",
        "seccomp.cc",
    ],
    hdrs = [
        "backend.h",
        "cgroup_mounts.h",
        "cgroup_tree.h",
        "cgroups.h",
        "container.h",
        "guest_socket.h",
        "host.h",
        "layer_mounts.h",
        "reclaim.h",
        "replace_file.h",
        "seccomp.h",
    ],
    deps = [
        ":spawn_protocol",
        "//base:clock",
        "//base:files",
        "//base:status",
        "//base:subprocess",
        "//base:unique_fd",
        "//sandbox/guest:protocol",
        "@deps//:seccomp",
    ],
)

cc_test(
    name = "cgroups_test",
    srcs = ["cgroups_test.cc"],
    deps = [
        ":host",
        "@deps//:gtest_main",
    ],
)
