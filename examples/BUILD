filegroup(
    name = "quickstart_model",
    srcs = glob(["quickstart/model/*"]),
    visibility = ["//visibility:public"],
)
