load("//tools/bazel_rules:cc.bzl", "cc_library")

package(default_visibility = [
    "//sandbox:__subpackages__",
    "//tools:__subpackages__",
])

cc_library(
    name = "http",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],  # Half the compile time, and the work is done in libraries.
    deps = [
        "//base:clock",
        "//base:host_name",
        "//base:json",
        "//base:rpc",
        "//base:sha256",
        "//base:status",
        "//base:tls",
        "//base/http:guard",
        "//base/http:listener",
        "//base/http:message",
        "//proto:sandbox_grpc",
        "//proto:sandbox_session_grpc",
        "//sandbox:backend_names",
        "//sandbox/service:protocol",
        "@deps//:crypto",
        "@deps//:zlib",
    ],
)
