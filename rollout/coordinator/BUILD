load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "coordinator",
    srcs = [
        "commit_loop.cc",
        "coordinator.cc",
        "episode.cc",
        "evaluation.cc",
        "inference_pool.cc",
        "leases.cc",
        "rollout_sandbox.cc",
        "sandbox_link.cc",
        "snapshot_retention.cc",
        "trainer_desk.cc",
        "worker_service.cc",
        "workforce.cc",
    ],
    hdrs = [
        "commit_loop.h",
        "coordinator.h",
        "episode.h",
        "evaluation.h",
        "inference_pool.h",
        "leases.h",
        "rollout_sandbox.h",
        "sandbox_link.h",
        "snapshot_retention.h",
        "trainer_desk.h",
        "worker_service.h",
        "workforce.h",
    ],
    deps = [
        "//base:blocking_call",
        "//base:clock",
        "//base:files",
        "//base:rpc",
        "//base:status",
        "//base:text",
        "//proto:ledger",
        "//proto:sandbox_grpc",
        "//proto:worker",
        "//proto:worker_grpc",
        "//rollout/episode",
        "//rollout/job",
        "//rollout/job:inputs",
        "//rollout/record",
        "//rollout/record:run_folder",
        "//rollout/report",
        "//rollout/scheduler",
        "//rollout/scheduler:batches",
        "//storage:blob_store",
        "//storage:ledger",
        "@deps//:absl",
        "@deps//:grpc",
    ],
)

cc_test(
    name = "coordinator_test",
    size = "small",
    srcs = ["inference_pool_test.cc"],
    deps = [
        ":coordinator",
        "//base:testing",
    ],
)
