load("@deps//:cuda.bzl", "NCCL", "TORCH_CUDA_LIBS")
load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//inference:__pkg__",
    "//model:__subpackages__",
    "//tools/worker:__pkg__",
    "//trainer:__pkg__",
])

cc_library(
    name = "collectives",
    srcs = ["messages.cc"],
    hdrs = [
        "collectives.h",
        "messages.h",
    ],
    copts = ["-O0"],
    deps = [
        "//base:exceptions",
        "@deps//:torch",
    ],
)

GLOO_HEADERS = ["include/gloo/%s.h" % name for name in "algorithm common/error context rendezvous/store transport/device".split(" ")]

genrule(
    name = "gloo_headers",
    outs = GLOO_HEADERS,
    cmd = "echo '#include \"model/ranks/gloo_declarations.h\"' | tee $(OUTS) >/dev/null",
)

cc_library(
    name = "gloo",
    srcs = [
        "gloo.cc",
        "gloo_declarations.h",
    ] + GLOO_HEADERS,
    hdrs = ["gloo.h"],
    copts = ["-O0"],
    includes = ["include"],
    local_defines = ["USE_C10D_GLOO"],
    deps = [
        ":collectives",
        "//base:status",
    ],
)

cc_library(
    name = "nccl_absent",
    srcs = ["nccl_absent.cc"],
    hdrs = ["nccl.h"],
    copts = ["-O0"],
    deps = [
        ":collectives",
        "//base:status",
    ],
)

cc_library(
    name = "nccl",
    srcs = ["nccl.cc"],
    hdrs = ["nccl.h"],
    copts = ["-O0"],
    target_compatible_with = [] if NCCL else ["@platforms//:incompatible"],
    deps = [
        ":collectives",
        "@deps//:nccl",
    ],
)

cc_library(
    name = "rank_group",
    srcs = [
        "rank_group.cc",
        "rendezvous.cc",
    ],
    hdrs = [
        "rank_group.h",
        "rendezvous.h",
    ],
    copts = ["-O0"],
    deps = [
        ":gloo",
        # A worker that cannot use a GPU should not need libnccl to start.
        ":nccl" if NCCL and TORCH_CUDA_LIBS else ":nccl_absent",
        "//base:clock",
        "//base:files",
        "//base:sha256",
    ],
)

cc_test(
    name = "nccl_test",
    srcs = ["nccl_test.cc"],
    deps = [
        ":gloo",
        ":nccl",
        "//base:files",
        "//base:testing",
    ],
)
