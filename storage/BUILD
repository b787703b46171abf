load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

cc_test(
    name = "blob_store_test",
    srcs = ["blob_store_test.cc"],
    deps = [
        ":blob_store",
        "//base:files",
        "//base:testing",
    ],
)

cc_library(
    name = "blob_store",
    srcs = ["blob_store.cc"],
    hdrs = ["blob_store.h"],
    visibility = [
        "//audit:__subpackages__",
        "//rollout:__subpackages__",
        "//sandbox:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:unique_fd",
    ],
)

cc_library(
    name = "ledger",
    srcs = ["ledger.cc"],
    hdrs = ["ledger.h"],
    visibility = [
        "//audit:__subpackages__",
        "//rollout:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//base:clock",
        "//base:fault_point",
        "//base:files",
        "//base:status",
        "//base:unique_fd",
        "//proto:ledger",
        "@deps//:rocksdb",
    ],
)

cc_library(
    name = "ledger_snapshot",
    srcs = ["ledger_snapshot.cc"],
    hdrs = ["ledger_snapshot.h"],
    visibility = ["//rollout/backup:__pkg__"],
    deps = [
        "//base:files",
        "//base:status",
    ],
)

cc_test(
    name = "ledger_test",
    size = "small",
    srcs = ["ledger_test.cc"],
    deps = [
        ":ledger",
        "//base:testing",
    ],
)

cc_library(
    name = "object_store",
    srcs = [
        "folder_objects.cc",
        "folder_objects.h",
        "object_store.cc",
        "s3_client.cc",
        "s3_client.h",
        "s3_objects.cc",
        "s3_objects.h",
    ],
    hdrs = ["object_store.h"],
    visibility = [
        "//rollout/backup:__pkg__",
        "//sandbox:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//base:clock",
        "//base:files",
        "//base:sha256",
        "//base:status",
        "//base:unique_fd",
        "@deps//:curl",
    ],
)
