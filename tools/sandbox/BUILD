load("//tools/bazel_rules:cc.bzl", "cc_binary", "cc_library")

package(default_visibility = [
    "//sandbox:__subpackages__",
    "//tools:__subpackages__",
])

# The same name as BATON_BASE_IMAGE in tools/setup/paths.sh.
genrule(
    name = "base_image_name",
    srcs = ["//tools:setup/base_image.sh"],
    outs = ["base_image_name.h"],
    cmd = """printf '#pragma once\\ninline constexpr char kBaseImageName[] = "base-%.12s";\\n' "$$(sha256sum <$<)" >$@""",
)

genrule(
    name = "vm_setup",
    srcs = [
        "//tools:setup/common.sh",
        "//tools:setup/vm_runtime.sh",
    ],
    outs = ["baton-vm-setup"],
    cmd = "(echo '#!/usr/bin/env bash' && cat $(SRCS)) >$@",
    executable = True,
)

cc_binary(
    name = "baton-guest",
    srcs = ["guest_main.cc"],
    features = ["fully_static_link"],
    linkopts = ["-s"],
    precompiled = False,
    deps = [
        "//sandbox/confined:spawner",
        "//sandbox/container:spawner",
        "//sandbox/vm/init",
    ],
)

cc_binary(
    name = "baton-sandbox",
    srcs = [
        "doctor.cc",
        "doctor.h",
        "main.cc",
        "run.cc",
        "run.h",
    ],
    copts = ["-O0"],  # Argument parsing and printing: slow to optimise, and run once.
    deps = [
        ":installation",
        "//base:files",
        "//base:json",
        "//base:status",
        "//base:text",
        "//sandbox",
        "//sandbox:server",
        "//sandbox/vm",
    ],
)

cc_library(
    name = "installation",
    srcs = [
        "base_image_name.h",
        "installation.cc",
    ],
    hdrs = ["installation.h"],
    copts = ["-O0"],
    deps = [
        "//base:layout",
        "//sandbox",
    ],
)
