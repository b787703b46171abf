load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = [
    "//sandbox:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "files",
    srcs = [
        "file_tree.cc",
        "streams.cc",
        "tar.cc",
    ],
    hdrs = [
        "file_tree.h",
        "streams.h",
        "tar.h",
    ],
    copts = ["-O0"],  # The time goes into libarchive, OpenSSL and the kernel.
    deps = [
        "//base:files",
        "//base:status",
        "//base:unique_fd",
        "//sandbox/image",
        "@deps//:archive",
        "@deps//:crypto",
    ],
)

cc_library(
    name = "oci",
    srcs = [
        "credentials.cc",
        "credentials.h",
        "docker_settings.cc",
        "docker_settings.h",
        "http.cc",
        "http.h",
        "import.cc",
        "json_fields.h",
        "layer_cache.cc",
        "manifest.cc",
        "manifest.h",
        "reference.cc",
        "registry.cc",
        "registry.h",
        "saved_image.cc",
        "saved_image.h",
    ],
    hdrs = [
        "import.h",
        "layer_cache.h",
        "progress.h",
        "reference.h",
    ],
    copts = ["-O0"],
    deps = [
        ":files",
        "//base:files",
        "//base:json",
        "//base:memory",
        "//base:status",
        "//base:subprocess",
        "//base:thread_pool",
        "//proto:image",
        "//sandbox/image",
        "@deps//:curl",
    ],
)
