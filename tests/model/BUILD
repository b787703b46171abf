load("//tools/bazel_rules:cc.bzl", "cc_binary")

cc_binary(
    name = "probe",
    testonly = True,
    srcs = ["probe.cc"],
    copts = ["-O0"],
    deps = [
        "//base:files",
        "//base:json",
        "//inference:engine",
        "//model",
        "//model:packed_batch",
        "//model:safetensors",
        "//model/image:spans",
    ],
)
