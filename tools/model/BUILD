load("//tools/bazel_rules:cc.bzl", "cc_binary")

cc_binary(
    name = "baton-model",
    srcs = [
        "commands.cc",
        "commands.h",
        "generate.cc",
        "generate.h",
        "info.cc",
        "info.h",
        "main.cc",
    ],
    visibility = ["//tools:__pkg__"],
    deps = [
        "//base:exceptions",
        "//base:json",
        "//base:memory",
        "//base:status",
        "//inference:engine",
        "//inference:threads",
        "//model",
        "//model:blueprint",
        "//model:packed_batch",
        "//model:weight_files",
        "//model/text:hub",
        "//model/text:tokenizer",
    ],
)
