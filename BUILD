exports_files([".clang-tidy"])

alias(
    name = "programs",
    actual = "//tools:programs",
)
