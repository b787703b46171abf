load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = [
    "//audit:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "detectors",
    srcs = [
        "detectors.cc",
        "hooks.cc",
        "hooks.h",
        "outline.cc",
        "outline.h",
        "paths.cc",
        "paths.h",
        "python_acts.cc",
        "python_acts.h",
        "sign.h",
        "test_edits.cc",
        "test_edits.h",
    ],
    hdrs = ["detectors.h"],
    deps = [
        "//audit:types",
        "//audit/syntax",
        "//base:path_set",
        "@deps//:absl",
        "@deps//:pcre2",
    ],
)
