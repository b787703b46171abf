load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "launcher",
    srcs = [
        "local_launcher.cc",
        "local_node.cc",
        "new_run.cc",
        "run_lock.cc",
    ],
    hdrs = [
        "local_launcher.h",
        "local_node.h",
        "log_file.h",
        "new_run.h",
        "run_lock.h",
    ],
    deps = [
        "//base:files",
        "//base:json",
        "//base:layout",
        "//base:sha256",
        "//base:status",
        "//base:subprocess",
        "//base:text",
        "//base:unique_fd",
        "//model/text:hub",
        "//proto:ledger",
        "//rollout/job",
        "//rollout/job:inputs",
        "//rollout/job:toml_schema",
        "//rollout/record:run_folder",
        "//sandbox",
        "//storage:ledger",
        "@deps//:absl",
    ],
)
