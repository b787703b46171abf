load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

# What can be told without the store.
cc_library(
    name = "standing",
    srcs = [
        "format.cc",
        "standing.cc",
    ],
    hdrs = [
        "format.h",
        "standing.h",
    ],
    copts = ["-O1"],
    deps = [
        "//base:files",
        "//base:json",
        "//base:sha256",
        "//base:shell_word",
        "//base:status",
        "//proto:backup",
        "//proto:job",
        "//rollout/record:run_folder",
        "//storage:ledger",
    ],
)

cc_library(
    name = "backup",
    srcs = [
        "capture.cc",
        "keeper.cc",
        "pieces.cc",
        "restore.cc",
        "writer.cc",
    ],
    hdrs = [
        "capture.h",
        "keeper.h",
        "pieces.h",
        "restore.h",
        "writer.h",
    ],
    copts = ["-O1"],
    deps = [
        ":standing",
        "//base:clock",
        "//base:exceptions",
        "//base:fault_point",
        "//base:host_name",
        "//base:text",
        "//base:unique_fd",
        "//rollout/job",
        "//rollout/record",
        "//storage:ledger_snapshot",
        "//storage:object_store",
    ],
)

cc_test(
    name = "backup_test",
    srcs = ["backup_test.cc"],
    deps = [
        ":backup",
        "//base:random",
        "//base:testing",
        "//storage:blob_store",
    ],
)
