"""Baton's .proto files as a FileDescriptorSet.

Generated modules would tie the package to the version of Protobuf that made them. Any version reads descriptors.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

FILE_NAME = "protocol.binpb"
_SOURCES = ["proto/sandbox_session.proto", "proto/worker.proto"]


def load() -> bytes:
    """An installed package has them in a file. In a checkout they are compiled, which needs grpcio-tools."""
    package = Path(__file__).resolve().parent
    if (package / FILE_NAME).exists():
        return (package / FILE_NAME).read_bytes()

    checkout = package.parents[1]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / FILE_NAME
        options = [f"--proto_path={checkout}", "--include_imports", f"--descriptor_set_out={output}"]
        # In a process of its own: importing the compiler after PyTorch crashes the interpreter.
        argv = [sys.executable, "-m", "grpc_tools.protoc", *options, *_SOURCES]
        if subprocess.run(argv, check=False).returncode != 0:
            raise ImportError(f"cannot compile the files of {checkout}/proto with grpcio-tools")
        return output.read_bytes()
