workspace(name = "baton")

load("//tools/bazel_rules:repositories.bzl", "baton_repositories")

baton_repositories()

register_toolchains("@deps//:toolchain")
