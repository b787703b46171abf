load("//tools/bazel_rules:programs.bzl", "program_folder")

exports_files(
    [
        "setup/base_image.sh",
        "setup/common.sh",
        "setup/vm_runtime.sh",
    ],
    visibility = ["//tools/sandbox:__pkg__"],
)

program_folder(
    name = "programs",
    programs = [
        "//tools/adapter:baton-adapter",
        "//tools/audit:baton-audit",
        "//tools/bench:baton-bench",
        "//tools/image:baton-image",
        "//tools/layerd:baton-layerd",
        "//tools/model:baton-model",
        "//tools/parquet:baton-parquet",
        "//tools/serve:baton-serve",
        "//tools/service:baton-service",
        "//tools/sandbox:baton-guest",
        "//tools/sandbox:baton-sandbox",
        "//tools/sandbox:vm_setup",
        "//tools/trainer_keeper:baton-trainer",
        "//tools/worker:baton-worker",
        "//tools/cli:baton",
        "//tools/coordinator:baton-coordinator",
    ],
    visibility = ["//:__pkg__"],
)
