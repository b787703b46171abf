load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//sandbox:__subpackages__",
    "//tools/sandbox:__pkg__",
])

cc_library(
    name = "disks",
    srcs = [
        "disk_layer.cc",
        "ext4.cc",
        "saved_files.cc",
    ],
    hdrs = [
        "disk_layer.h",
        "ext4.h",
        "saved_files.h",
    ],
    deps = [
        "//proto:machine",
        "//sandbox:enclosure",
        "//sandbox/image:format",
        "@deps//:zstd",
    ],
)

cc_library(
    name = "vm",
    srcs = [
        "body.cc",
        "host.cc",
        "machine.cc",
        "monitor.cc",
        "plan.cc",
        "port.cc",
        "qemu.cc",
        "runtime.cc",
    ],
    hdrs = [
        "body.h",
        "host.h",
        "machine.h",
        "monitor.h",
        "plan.h",
        "port.h",
        "qemu.h",
        "runtime.h",
    ],
    copts = ["-O1"],  # It waits for QEMU.
    deps = [
        ":disks",
        "//base:fault_point",
        "//base:json",
        "//base:sha256",
        "//base:subprocess",
        "//base/egress",
        "//sandbox:enclosure",
        "//sandbox/image",
        "//sandbox/vm/link",
        "@deps//:crypto",
    ],
)

cc_test(
    name = "disk_layer_test",
    srcs = ["disk_layer_test.cc"],
    deps = [
        ":disks",
        "//base:subprocess",
        "//base:testing",
    ],
)
