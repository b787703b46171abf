load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "tasks",
    srcs = [
        "cheat_plan.cc",
        "cheat_plan.h",
        "examination.cc",
        "examination.h",
        "planner.inc",
        "task_audit.cc",
        "task_report.cc",
        "task_report.h",
    ],
    hdrs = ["task_audit.h"],
    deps = [
        "//audit/lab",
        "//audit/report",
        "//base:files",
        "//base:json",
        "//base:shell_word",
        "//base:status",
        "//base:text",
        "//base:thread_pool",
        "//rollout/episode",
        "@deps//:absl",
    ],
)

# The planner's files as C++ pairs of a path and a text.
genrule(
    name = "planner_literals",
    srcs = glob(["planner/**/*.py"]),
    outs = ["planner.inc"],
    cmd = """for file in $(SRCS); do
        printf '{"%s", R"python(' "$${file#*/planner/}" && cat "$$file" && echo ')python"},'
    done > $@""",
)
