"""Fuzz targets that run as ordinary tests. tools/fuzz/fuzz.h says what one defines."""

load(":cc.bzl", "cc_test")

_SANITIZERS = "-fsanitize=address,undefined"

def fuzz_test(name, srcs, deps = [], runs = 20000, **kwargs):
    """A test that feeds mutated seeds to a target, under AddressSanitizer and UndefinedBehaviorSanitizer.

    It takes `--runs=N`, `--seconds=N`, `--seed=N`, or the files of inputs to replay.

    Args:
      name: the test's name.
      srcs: the target, and the sources under test. Only these are instrumented.
      deps: libraries, linked as they are. One that has a file of `srcs` too must not be needed for anything else, or its
        symbols are defined twice.
      runs: how many inputs `bazel test` tries.
      **kwargs: for cc_test.
    """
    cc_test(
        name = name,
        srcs = srcs,
        args = ["--runs=%d" % runs],
        copts = [
            _SANITIZERS,
            "-fno-sanitize-recover=all",
            "-fsanitize-coverage=trace-pc",
            "-D_GLIBCXX_ASSERTIONS",
            "-DNDEBUG_SANITIZER",  # Keeps Abseil's tables laid out as in the prebuilt library.
            "-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute",  # With these, Abseil does not compile.
            "-g1",
        ],
        linkopts = [_SANITIZERS],
        deps = deps + ["//tools/fuzz"],
        **kwargs
    )
