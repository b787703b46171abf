load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "resume_bench",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["resume_bench.h"],
    ),
    hdrs = ["resume_bench.h"],
    # Only the ledger and other processes are timed.
    copts = ["-O0"],
    visibility = ["//tools/bench:__pkg__"],
    deps = [
        "//base:clock",
        "//base:files",
        "//base:json",
        "//base:layout",
        "//base:random",
        "//base:subprocess",
        "//rollout/record:rollout",
        "//rollout/record:run_folder",
        "//storage:ledger",
        "//tools/bench:figures",
    ],
)
