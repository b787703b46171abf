load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "dockerfile",
    srcs = [
        "build.cc",
        "copy.cc",
        "copy.h",
        "expansion.cc",
        "expansion.h",
        "file_mode.cc",
        "file_mode.h",
        "ignore_file.cc",
        "ignore_file.h",
        "parser.cc",
        "parser.h",
        "plan.cc",
        "plan.h",
        "run_step.cc",
        "run_step.h",
        "stage_state.cc",
        "stage_state.h",
    ],
    hdrs = ["build.h"],
    copts = ["-O0"],  # The time goes into the steps.
    deps = [
        "//base:files",
        "//base:host_name",
        "//base:json",
        "//base:memory",
        "//base:status",
        "//base:text",
        "//sandbox",
        "//sandbox/oci",
        "//sandbox/oci:files",
    ],
)
