load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = [
    "//sandbox:__subpackages__",
    "//tools:__subpackages__",
])

# From hostile archives and folders to manifests, and from those to trees and EROFS.
cc_library(
    name = "format",
    srcs = [
        "archive_reader.cc",
        "decompressor.cc",
        "decompressor.h",
        "draft.cc",
        "erofs_index.cc",
        "folder_reader.cc",
        "manifest.cc",
        "unpack.cc",
    ],
    hdrs = [
        "archive_reader.h",
        "draft.h",
        "erofs_index.h",
        "folder_reader.h",
        "manifest.h",
        "store.h",
        "unpack.h",
    ],
    deps = [
        "//base:sha256",
        "//base:status",
        "//base:unique_fd",
        "//proto:image",
        "//proto:layer",
        "@deps//:archive",
        "@deps//:zlib",
        "@deps//:zstd",
    ],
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
