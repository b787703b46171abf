load("//tools/bazel_rules:cc.bzl", "cc_binary", "cc_library", "cc_test")

cc_library(
    name = "reply_reader",
    srcs = ["reply_reader.cc"],
    hdrs = ["reply_reader.h"],
    deps = [
        "//api:chat",
        "//base:text",
        "//model/text:chat_format",
    ],
)

cc_library(
    name = "routes",
    srcs = [
        "batcher.cc",
        "order.cc",
        "routes.cc",
    ],
    hdrs = [
        "batcher.h",
        "order.h",
        "routes.h",
    ],
    copts = ["-O1"],  # Half the compile time, and the work is done in the engine.
    deps = [
        ":reply_reader",
        "//api:completions",
        "//base:exceptions",
        "//base:random",
        "//base/http:guard",
        "//inference:engine",
        "//model/image",
    ],
)

cc_binary(
    name = "baton-serve",
    srcs = [
        "main.cc",
        "serve.cc",
        "serve.h",
    ],
    copts = ["-O0"],  # CLI11 is slow to optimise.
    visibility = ["//tools:__pkg__"],
    deps = [
        ":routes",
        "//base:tls",
        "//base/http:listener",
        "//inference:threads",
        "//model",
        "//model:trained_weights",
        "//model/text:hub",
        "//tools/gpu:prepare",
    ],
)

cc_test(
    name = "reply_reader_test",
    srcs = ["reply_reader_test.cc"],
    deps = [
        ":reply_reader",
        "//base:random",
        "//base:testing",
        "//model/text:test_tokenizer",
    ],
)
