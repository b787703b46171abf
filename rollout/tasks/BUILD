load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = [
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "tasks",
    hdrs = [
        "demonstrations.h",
        "program.h",
        "scripts.h",
        "tasks.h",
    ],
    deps = [
        "//model/text:message",
        "//proto:task",
    ],
)
