load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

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
        "inference_pool.cc",
        "sandbox_link.cc",
        "trainer_desk.cc",
        "worker_service.cc",
    ],
    hdrs = [
        "commit_loop.h",
        "coordinator.h",
        "episode.h",
        "inference_pool.h",
        "leases.h",
        "sandbox_link.h",
        "trainer_desk.h",
        "worker_service.h",
    ],
    deps = [
        "//base:clock",
        "//base:files",
        "//base:rpc",
        "//base:status",
        "//base:text",
        "//proto:ledger",
        "//proto:sandbox_grpc",
        "//proto:worker",
        "//proto:worker_grpc",
        "//rollout/episode:agent",
        "//rollout/episode:sandbox_specs",
        "//rollout/episode:tools",
        "//rollout/episode:verifier",
        "//rollout/job",
        "//rollout/job:inputs",
        "//rollout/record:rollout",
        "//rollout/record:run_folder",
        "//rollout/record:statistics",
        "//rollout/report",
        "//rollout/scheduler",
        "//rollout/scheduler:batches",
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
