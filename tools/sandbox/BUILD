load("//tools/bazel_rules:cc.bzl", "cc_binary")

package(default_visibility = [
    "//sandbox/testing:__pkg__",
    "//tools:__pkg__",
])

# The same name as BATON_BASE_IMAGE in tools/setup/paths.sh.
genrule(
    name = "base_image_name",
    srcs = ["//tools:setup/base_image.sh"],
    outs = ["base_image_name.h"],
    cmd = """printf '#pragma once\\ninline constexpr char kBaseImageName[] = "base-%.12s";\\n' "$$(sha256sum <$<)" >$@""",
)

cc_binary(
    name = "baton-guest",
    srcs = ["guest_main.cc"],
    features = ["fully_static_link"],
    linkopts = ["-s"],
    deps = ["//sandbox/container:spawner"],
)

cc_binary(
    name = "baton-sandbox",
    srcs = [
        "base_image_name.h",
        "doctor.cc",
        "doctor.h",
        "installation.cc",
        "installation.h",
        "main.cc",
        "run.cc",
        "run.h",
    ],
    copts = ["-O0"],  # Argument parsing and printing: slow to optimise, and run once.
    deps = [
        "//base:files",
        "//base:json",
        "//base:layout",
        "//base:status",
        "//base:text",
        "//sandbox",
        "//sandbox:server",
    ],
)
