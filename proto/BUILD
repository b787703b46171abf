load("//tools/bazel_rules:proto.bzl", "baton_proto")

package(default_visibility = ["//visibility:public"])

baton_proto(
    name = "sandbox",
    service = True,
)

baton_proto(
    name = "worker",
    service = True,
)

baton_proto(
    name = "sandbox_session",
    imports = ["sandbox"],
    service = True,
)

baton_proto(
    name = "sandbox_blobs",
    service = True,
)

baton_proto(
    name = "sandbox_cluster",
    service = True,
)

baton_proto(name = "image")

baton_proto(name = "kv_block")

baton_proto(name = "layer")

baton_proto(
    name = "machine",
    imports = ["sandbox"],
)

baton_proto(
    name = "node_state",
    imports = [
        "image",
        "sandbox",
    ],
)

baton_proto(name = "task")

baton_proto(name = "tensorboard")

baton_proto(name = "job")

baton_proto(
    name = "ledger",
    imports = [
        "job",
        "sandbox",
        "task",
        "worker",
    ],
)

baton_proto(name = "backup")
