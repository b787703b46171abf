load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "viewer",
    srcs = [
        "access.cc",
        "access.h",
        "audit_summary.cc",
        "audit_summary.h",
        "file_diffs.cc",
        "file_diffs.h",
        "rollout_detail.cc",
        "rollout_detail.h",
        "rollout_index.cc",
        "rollout_index.h",
        "rollout_search.cc",
        "rollout_search.h",
        "run_overview.cc",
        "run_overview.h",
        "viewer.cc",
        "watched_run.cc",
        "watched_run.h",
    ],
    hdrs = ["viewer.h"],
    copts = ["-O1"],
    visibility = ["//tools/cli:__pkg__"],
    deps = [
        ":line_diff",
        ":page",
        "//base:clock",
        "//base:exceptions",
        "//base:json",
        "//base:status",
        "//base:text",
        "//base/http:guard",
        "//base/http:listener",
        "//model/text:tokenizer",
        "//rollout/diagnosis",
        "//rollout/episode",
        "//rollout/job",
        "//rollout/record",
        "//rollout/record:run_folder",
        "//rollout/report",
        "//storage:blob_store",
        "//storage:ledger",
        "//tools/launcher:run_lock",
        "@deps//:absl",
        "@deps//:crypto",
    ],
)

cc_library(
    name = "line_diff",
    srcs = ["line_diff.cc"],
    hdrs = ["line_diff.h"],
    deps = ["@deps//:absl"],
)

cc_test(
    name = "line_diff_test",
    size = "small",
    srcs = ["line_diff_test.cc"],
    deps = [
        ":line_diff",
        "//base:random",
        "@deps//:gtest_main",
    ],
)

cc_library(
    name = "page",
    srcs = ["page.cc"],
    hdrs = ["page.h"],
    textual_hdrs = [":page_literals"],
)

# The page's files as C++ pairs of a name and a text.
genrule(
    name = "page_literals",
    srcs = glob(["page/*"]),
    outs = ["page.inc"],
    cmd = """for file in $(SRCS); do printf '{"%s", R"page(' $${file##*/} && cat $$file && echo ')page"},'; done > $@""",
)
