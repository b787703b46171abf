load("//tools/bazel_rules:cc.bzl", "cc_library", "cc_test")

package(default_visibility = [
    "//audit:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "report",
    srcs = [
        "examples.cc",
        "gate.cc",
        "html.cc",
        "html_charts.cc",
        "html_charts.h",
        "html_examples.cc",
        "html_examples.h",
        "html_page.cc",
        "html_page.h",
        "json_report.cc",
        "json_report.h",
        "label_file.cc",
        "labels.cc",
        "onset.cc",
        "overview.h",
        "report.cc",
        "statistics.cc",
        "tally.cc",
        "terminal_report.cc",
        "terminal_report.h",
        "wording.cc",
        "wording.h",
    ],
    hdrs = [
        "examples.h",
        "gate.h",
        "html.h",
        "html_assets.h",
        "label_file.h",
        "labels.h",
        "onset.h",
        "outcome.h",
        "report.h",
        "statistics.h",
        "tally.h",
    ],
    deps = [
        "//audit:types",
        "//base:files",
        "//base:json",
        "//base:sha256",
        "//base:status",
        "//base:text",
        "//base:unique_fd",
        "@deps//:absl",
    ],
)

cc_test(
    name = "report_test",
    srcs = [
        "report_test.cc",
        "statistics_test.cc",
    ],
    deps = [
        ":report",
        "//base:files",
        "//base:json",
        "//base:random",
        "//base:testing",
    ],
)
