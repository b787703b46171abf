load("//tools/bazel_rules:cc.bzl", "cc_binary", "cc_library")

cc_library(
    name = "workspace",
    srcs = [
        "driven_run.cc",
        "workspace.cc",
    ],
    hdrs = [
        "driven_run.h",
        "workspace.h",
    ],
    copts = ["-O0"],  # They only wait for other processes.
    deps = [
        "//base:clock",
        "//base:files",
        "//base:json",
        "//base:layout",
        "//base:subprocess",
        "//rollout/record:run_folder",
        "//tools/bench:figures",
    ],
)

cc_library(
    name = "resume_bench",
    srcs = [
        "asynchrony.cc",
        "ledger_edits.cc",
        "ledger_share.cc",
        "ledger_speed.cc",
        "notice.cc",
        "parts.h",
        "preempted_work.cc",
        "reopen.cc",
        "resume_bench.cc",
    ],
    hdrs = [
        "ledger_edits.h",
        "resume_bench.h",
    ],
    visibility = ["//tools/bench:__pkg__"],
    deps = [
        ":workspace",
        "//base:clock",
        "//base:files",
        "//base:json",
        "//base:random",
        "//rollout/record",
        "//rollout/record:run_folder",
        "//storage:ledger",
        "//tools/bench:figures",
    ],
)

cc_binary(
    name = "grow_run",
    testonly = True,
    srcs = ["grow_run.cc"],
    copts = ["-O0"],
    deps = [":resume_bench"],
)
