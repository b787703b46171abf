load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "harbor",
    srcs = [
        "compose.cc",
        "compose.h",
        "config.cc",
        "config.h",
        "folders.cc",
        "scripts.cc",
        "section.cc",
        "section.h",
        "uploads.cc",
        "uploads.h",
    ],
    hdrs = [
        "folders.h",
        "scripts.h",
    ],
    copts = ["-O0"],  # The time goes into reading files.
    deps = [
        "//base:files",
        "//base:json",
        "//base:path_set",
        "//base:sha256",
        "//base:shell_word",
        "//base:status",
        "//base:text",
        "//base:toml",
        "//base/egress",
        "//proto:image",
        "//proto:job",
        "//proto:task",
        "@deps//:absl",
    ],
)

cc_test(
    name = "harbor_test",
    size = "small",
    srcs = ["harbor_test.cc"],
    deps = [
        ":harbor",
        "//base:files",
        "//base:testing",
    ],
)
