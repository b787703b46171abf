"""Protobuf and gRPC code generation."""

load("@deps//:paths.bzl", "PREFIX")
load(":cc.bzl", "cc_library")

def baton_proto(name, imports = [], service = False):
    """Compiles NAME.proto into :NAME, and its services into :NAME_grpc.

    Args:
      name: the file's stem.
      imports: stems of every file of this package that it imports, directly or not.
      service: whether it declares a gRPC service.
    """
    command = "$(execpath @deps//:bin/protoc) -I. -I%s/include --cpp_out=$(BINDIR)" % PREFIX
    outs = [name + ".pb.h", name + ".pb.cc"]
    if service:
        command += " --grpc_out=$(BINDIR) --plugin=protoc-gen-grpc=$(execpath @deps//:bin/grpc_cpp_plugin)"
        outs += [name + ".grpc.pb.h", name + ".grpc.pb.cc"]
    native.genrule(
        name = name + "_gen",
        srcs = [stem + ".proto" for stem in [name] + imports],
        outs = outs,
        tools = ["@deps//:bin/protoc", "@deps//:bin/grpc_cpp_plugin"],
        cmd = "%s $(execpath %s.proto)" % (command, name),
    )
    cc_library(
        name = name,
        srcs = [name + ".pb.cc"],
        hdrs = [name + ".pb.h"],
        copts = ["-w", "-O1"],
        deps = [":" + stem for stem in imports] + ["@deps//:protobuf"],
    )
    if service:
        cc_library(
            name = name + "_grpc",
            srcs = [name + ".grpc.pb.cc"],
            hdrs = [name + ".grpc.pb.h"],
            copts = ["-w", "-O0"],  # Thin wrappers, and slow to optimise.
            deps = [":" + name, "@deps//:grpc"],
        )
