load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//tools:__subpackages__"])

cc_library(
    name = "trainer_role",
    hdrs = ["trainer_role.h"],
    deps = ["//proto:worker_grpc"],
)
