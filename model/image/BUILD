load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")
load("//tools/bazel_rules:fuzz.bzl", "fuzz_test")

# Nothing here may depend on LibTorch: the coordinator links it.
package(default_visibility = [
    "//inference:__subpackages__",
    "//model:__subpackages__",
    "//rollout:__subpackages__",
    "//tests/model:__pkg__",
    "//tools:__subpackages__",
    "//trainer:__subpackages__",
])

IMAGE_SOURCES = [
    "decode.cc",
    "format_reader.h",
    "jpeg_reader.cc",
    "orientation.cc",
    "orientation.h",
    "patches.cc",
    "png_reader.cc",
    "resize.cc",
    "resize.h",
]

IMAGE_HEADERS = [
    "decode.h",
    "patches.h",
]

IMAGE_DEPS = [
    ":vision_config",
    "//base:status",
    "@deps//:jpeg",
    "@deps//:png",
]

cc_library(
    name = "vision_config",
    srcs = ["vision_config.cc"],
    hdrs = [
        "image.h",
        "vision_config.h",
    ],
    deps = [
        "//base:json",
        "//base:status",
        "//model:config",
    ],
)

cc_library(
    name = "image",
    srcs = IMAGE_SOURCES,
    hdrs = IMAGE_HEADERS,
    deps = IMAGE_DEPS,
)

cc_library(
    name = "spans",
    srcs = ["spans.cc"],
    hdrs = ["spans.h"],
    deps = [
        ":image",
        "//base:sha256",
    ],
)

filegroup(
    name = "testdata",
    testonly = True,
    srcs = glob(["testdata/*"]),
)

cc_test(
    name = "image_test",
    srcs = [
        "decode_test.cc",
        "patches_test.cc",
        "test_images.h",
    ],
    data = [
        ":testdata",
        "//model:testdata",
    ],
    deps = [
        ":image",
        "//base:files",
        "//base:json",
        "//base:random",
        "//base:testing",
        "//model:config",
        "@deps//:zlib",
    ],
)

fuzz_test(
    name = "image_fuzz_test",
    srcs = [
        "image_fuzz_test.cc",
        "test_images.h",
    ] + IMAGE_SOURCES + IMAGE_HEADERS,
    data = [":testdata"],
    runs = 5000,
    deps = IMAGE_DEPS + [
        "//base:files",
        "@deps//:zlib",
    ],
)
