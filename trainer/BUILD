load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//tests:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "objective",
    srcs = [
        "borrowed_weights.cc",
        "borrowed_weights.h",
        "micro_batches.cc",
        "objective.cc",
        "token_distributions.cc",
    ],
    hdrs = [
        "micro_batches.h",
        "objective.h",
        "token_distributions.h",
    ],
    deps = [
        "//model",
        "//model:packed_batch",
        "//model/image:spans",
        "//proto:worker",
    ],
)

cc_library(
    name = "adamw",
    srcs = ["adamw.cc"],
    hdrs = ["adamw.h"],
    deps = [
        "//model:safetensors",
        "//model/ranks:collectives",
    ],
)

cc_library(
    name = "checkpoint_files",
    srcs = [
        "folder_series.cc",
        "manifest.cc",
    ],
    hdrs = [
        "folder_series.h",
        "manifest.h",
    ],
    deps = [
        "//base:json",
        "@deps//:xxhash",
    ],
)

cc_library(
    name = "trainer",
    srcs = [
        "serial_aten.cc",
        "state_files.cc",
        "state_files.h",
        "steering.cc",
        "steering.h",
        "trainer.cc",
    ],
    hdrs = [
        "serial_aten.h",
        "trainer.h",
    ],
    linkopts = ["-lomp"],  # LibTorch's OpenMP runtime.
    deps = [
        ":adamw",
        ":checkpoint_files",
        ":objective",
        "//base:allocator",
        "//base:memory",
        "//model:trained_weights",
    ],
)

cc_library(
    name = "trainer_role",
    srcs = [
        "lead_trainer.cc",
        "trainer_role.cc",
    ],
    hdrs = [
        "lead_trainer.h",
        "trainer_role.h",
    ],
    deps = [
        ":trainer",
        "//base:clock",
        "//base:fault_point",
        "//base:rpc",
        "//base:text",
        "//proto:worker_grpc",
    ],
)

cc_library(
    name = "test_support",
    testonly = True,
    srcs = [
        "fake_coordinator.cc",
        "test_support.cc",
    ],
    hdrs = [
        "fake_coordinator.h",
        "test_support.h",
    ],
    copts = ["-O0"],
    deps = [
        "//base:files",
        "//base:random",
        "//base:testing",
        "//model",
        "//proto:worker_grpc",
    ],
)

cc_test(
    name = "trainer_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":test_support",
        ":trainer_role",
        "//model/ranks:gloo",
    ],
)
