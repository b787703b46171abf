load("//tools/bazel_rules:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_visibility = [
    "//audit:__subpackages__",
    "//rollout:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "tasks",
    srcs = [
        "benchmarks.cc",
        "benchmarks.h",
        "check_program.inc",
        "demonstrations.cc",
        "fields.cc",
        "fields.h",
        "program.cc",
        "prompt_images.cc",
        "prompt_images.h",
        "records.cc",
        "records.h",
        "scripts.cc",
        "surroundings.cc",
        "surroundings.h",
        "tasks.cc",
    ],
    hdrs = [
        "demonstrations.h",
        "program.h",
        "scripts.h",
        "tasks.h",
    ],
    deps = [
        "//base:fences",
        "//base:files",
        "//base:json",
        "//base:json_scan",
        "//base:status",
        "//base/egress",
        "//model/image",
        "//model/text:message",
        "//proto:task",
    ],
)

# The checker as a C++ string literal.
genrule(
    name = "check_program_literal",
    srcs = ["check_program.py"],
    outs = ["check_program.inc"],
    cmd = """(printf 'R"python(' && cat $< && echo ')python"') > $@""",
)

cc_binary(
    name = "probe",
    testonly = True,
    srcs = ["probe.cc"],
    visibility = ["//visibility:private"],
    deps = [
        ":tasks",
        "//base:status",
    ],
)

cc_test(
    name = "tasks_test",
    srcs = [
        "agent_inputs_test.cc",
        "tasks_test.cc",
    ],
    deps = [
        ":tasks",
        "//base:files",
        "//base:random",
        "//base:testing",
    ],
)
