load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//audit:__subpackages__"])

cc_library(
    name = "syntax",
    srcs = [
        "python.cc",
        "python_calls.cc",
        "python_effects.cc",
        "python_values.cc",
        "shell.cc",
        "shell_layout.cc",
        "shell_words.cc",
        "tree.cc",
        "value.cc",
        "words.cc",
    ],
    hdrs = [
        "cpu_budget.h",
        "python.h",
        "python_effects.h",
        "shell.h",
        "shell_layout.h",
        "shell_walk.h",
        "tree.h",
        "value.h",
        "words.h",
    ],
    deps = [
        "@deps//:absl",
        "@deps//:tree_sitter",
        "@deps//:zlib",
    ],
)

cc_test(
    name = "syntax_test",
    srcs = ["syntax_test.cc"],
    deps = [
        ":syntax",
        "@deps//:gtest_main",
    ],
)
