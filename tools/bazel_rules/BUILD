load(":clang_tidy.bzl", "tidy_header")
load(":precompiled.bzl", "LEVELS", "precompiled_header")

package(default_visibility = ["//visibility:public"])

[
    precompiled_header(
        name = flavour + level,
        flavour = flavour,
        level = level,
    )
    for flavour, levels in LEVELS.items()
    for level in levels
]

[
    tidy_header(
        name = flavour + "-tidy",
        flavour = flavour,
        tags = ["manual"],
    )
    for flavour in LEVELS
]
