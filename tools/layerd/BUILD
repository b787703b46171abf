load("//tools/bazel_rules:cc.bzl", "cc_binary")

cc_binary(
    name = "baton-layerd",
    srcs = [
        "chunk_fetcher.cc",
        "chunk_fetcher.h",
        "file_system.cc",
        "file_system.h",
        "main.cc",
    ],
    copts = ["-O1"],  # Its time goes into zstd, SHA-256 and the kernel.
    visibility = ["//tools:__pkg__"],
    deps = [
        "//base:clock",
        "//base:files",
        "//base:status",
        "//sandbox/image:data",
        "//storage:object_store",
        "@deps//:fuse",
    ],
)
