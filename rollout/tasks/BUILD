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
        "call_reward.inc",
        "chat_messages.cc",
        "chat_messages.h",
        "check_program.inc",
        "demonstrations.cc",
        "fields.cc",
        "fields.h",
        "parquet.cc",
        "parquet.h",
        "program.cc",
        "prompt_images.cc",
        "prompt_images.h",
        "records.cc",
        "records.h",
        "reward_function.cc",
        "scripts.cc",
        "services.cc",
        "services.h",
        "surroundings.cc",
        "surroundings.h",
        "task_tools.cc",
        "task_tools.h",
        "tasks.cc",
    ],
    hdrs = [
        "demonstrations.h",
        "program.h",
        "reward_function.h",
        "scripts.h",
        "tasks.h",
    ],
    deps = [
        "//base:fences",
        "//base:files",
        "//base:json",
        "//base:json_scan",
        "//base:layout",
        "//base:shell_word",
        "//base:status",
        "//base:subprocess",
        "//base:text",
        "//base/egress",
        "//model/image",
        "//model/text:chat_format",
        "//proto:task",
    ],
)

# Programs that run in sandboxes, as C++ string literals.
[
    genrule(
        name = program + "_literal",
        srcs = [program + ".py"],
        outs = [program + ".inc"],
        cmd = """(printf 'R"python(' && cat $< && echo ')python"') > $@""",
    )
    for program in [
        "call_reward",
        "check_program",
    ]
]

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
