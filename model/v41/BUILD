load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//model:__pkg__"])

cc_library(
    name = "ngram_hash",
    srcs = ["ngram_hash.cc"],
    hdrs = ["ngram_hash.h"],
    deps = [
        "//base:text",
        "//model/text:tokenizer",
        "@deps//:utf8proc",
    ],
)

cc_library(
    name = "v41",
    srcs = [
        "attention.cc",
        "attention.h",
        "backbone.cc",
        "config.cc",
        "draft.cc",
        "draft.h",
        "engram.cc",
        "engram.h",
        "indexer.cc",
        "indexer.h",
        "layer.cc",
        "layer.h",
        "moe.cc",
        "moe.h",
        "projection.h",
        "reach.cc",
        "reach.h",
    ],
    hdrs = [
        "backbone.h",
        "config.h",
    ],
    deps = [
        ":ngram_hash",
        "//base:status",
        "//model:architecture",
        "//model:config",
        "//model/vision",
    ],
)

cc_test(
    name = "ngram_hash_test",
    srcs = ["ngram_hash_test.cc"],
    deps = [
        ":ngram_hash",
        "//base:testing",
    ],
)
