load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "proof",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["auditor.h"],
    ) + ["probe_sources.inc"],
    hdrs = ["auditor.h"],
    deps = [
        "//audit:types",
        "//audit/detectors",
        "//audit/lab",
        "//audit/readers",
        "//audit/syntax",
        "//base:path_set",
        "//base:sha256",
        "//base:shell_word",
        "//base:status",
        "//base:text",
        "//proto:ledger",
        "//rollout/episode",
        "//rollout/record",
        "//rollout/tasks",
        "//storage:blob_store",
        "@deps//:absl",
    ],
)

# The probe's files as C++ pairs of name and text.
genrule(
    name = "probe_literals",
    srcs = glob(["probe/*.py"]),
    outs = ["probe_sources.inc"],
    cmd = """for file in $(SRCS); do printf '{"%s", R"python(' $${file##*/} && cat $$file && echo ')python"},'; done > $@""",
)
