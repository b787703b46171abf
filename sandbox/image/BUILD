load("//tools/bazel_rules:cc.bzl", "cc_library")
load("//tools/bazel_rules:fuzz.bzl", "fuzz_test")

package(default_visibility = [
    "//sandbox:__subpackages__",
    "//tools:__subpackages__",
])

FORMAT_SOURCES = [
    "archive_reader.cc",
    "decompressor.cc",
    "decompressor.h",
    "draft.cc",
    "erofs_index.cc",
    "folder_reader.cc",
    "manifest.cc",
    "unpack.cc",
]

FORMAT_HEADERS = [
    "archive_reader.h",
    "draft.h",
    "erofs_index.h",
    "folder_reader.h",
    "manifest.h",
    "store.h",
    "unpack.h",
]

FORMAT_DEPS = [
    "//base:sha256",
    "//base:status",
    "//base:unique_fd",
    "//proto:image",
    "//proto:layer",
    "@deps//:archive",
    "@deps//:zlib",
    "@deps//:zstd",
]

# From hostile archives and folders to manifests, and from those to trees and EROFS.
cc_library(
    name = "format",
    srcs = FORMAT_SOURCES,
    hdrs = FORMAT_HEADERS,
    deps = FORMAT_DEPS,
)

fuzz_test(
    name = "archive_fuzz_test",
    srcs = ["archive_fuzz_test.cc"] + FORMAT_SOURCES + FORMAT_HEADERS,
    runs = 2000,
    deps = FORMAT_DEPS + ["//base:files"],
)

# What baton-layerd shares with the node.
cc_library(
    name = "data",
    srcs = [
        "local_cache.cc",
        "names.cc",
        "packs.cc",
        "presence.cc",
        "scratch.cc",
    ],
    hdrs = [
        "local_cache.h",
        "names.h",
        "packs.h",
        "presence.h",
        "scratch.h",
    ],
    deps = [
        ":format",
        "//base:files",
        "//base:layout",
        "//storage:object_store",
    ],
)

cc_library(
    name = "image",
    srcs = [
        "catalog.cc",
        "catalog.h",
        "collector.cc",
        "collector.h",
        "data_server.cc",
        "data_server.h",
        "erofs_mount.cc",
        "erofs_mount.h",
        "loader.cc",
        "loader.h",
        "mounts.cc",
        "store.cc",
    ],
    hdrs = [
        "mounts.h",
        "store.h",
    ],
    copts = ["-O1"],  # It waits for the store and the kernel.
    deps = [
        ":data",
        ":format",
        "//base:clock",
        "//base:status",
        "//base:subprocess",
        "//proto:image",
    ],
)
