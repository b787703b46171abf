"""A real `baton sandbox serve` for tests, and its gRPC API."""

import contextlib
import functools
import importlib
import json
import os
import signal
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
import types
import uuid
from pathlib import Path

import grpc
import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]
PROTOS = ["sandbox", "sandbox_session", "sandbox_blobs", "sandbox_cluster"]


@functools.cache
def protocol():
    """Every message and stub of the service by its name, as `protocol().SandboxRef` or `protocol().FnCallStub`."""
    with tempfile.TemporaryDirectory() as folder:
        sources = [f"proto/{name}.proto" for name in PROTOS]
        # In a process of its own: importing the compiler after PyTorch crashes the interpreter.
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT}"]
        subprocess.run([*protoc, f"--python_out={folder}", f"--grpc_python_out={folder}", *sources], check=True)
        (Path(folder) / "proto/__init__.py").touch()
        sys.path.insert(0, folder)
        try:
            modules = [
                importlib.import_module(f"proto.{name}_{kind}") for name in PROTOS for kind in ("pb2", "pb2_grpc")
            ]
        finally:
            sys.path.remove(folder)
    return types.SimpleNamespace(**{name: value for module in modules for name, value in vars(module).items()})


def dial(address, authority=None):
    options = {"grpc.enable_http_proxy": 0, "grpc.max_receive_message_length": -1, "grpc.use_local_subchannel_pool": 1}
    if authority is None:
        return grpc.insecure_channel(address, list(options.items()))
    credentials = grpc.ssl_channel_credentials(authority.certificate.read_bytes())
    return grpc.secure_channel(address, credentials, list(options.items()))


class Stub:
    """A service's methods, with metadata and a time limit. Keywords that stand for the request are its fields."""

    def __init__(self, channel, name, metadata=()):
        self.stub = getattr(protocol(), f"{name}Stub")(channel)
        self.methods = (
            protocol().SandboxRef.DESCRIPTOR.file.pool.FindServiceByName(f"baton.proto.{name}").methods_by_name
        )
        self.metadata = metadata

    def __getattr__(self, method):
        def call(request=None, **fields):
            if request is None:
                request = getattr(protocol(), self.methods[method].input_type.name)(**fields)
            return getattr(self.stub, method)(request, metadata=self.metadata, timeout=120)

        return call


class Service:
    """Listens on loopback from construction until `close`, with its state, image store and scratch space in `folder`.

    with Service(programs, tmp_path, "--max-sandboxes", 2) as service:
        service.stub("SandboxNode").Create(sandbox={"id": "a"})
        urllib.request.urlopen(service.url + "/health")
    """

    def __init__(self, programs, folder, *arguments, key="test-key", environment=None, authority=None):
        """With an `authority` of tests.certificates, it speaks TLS."""
        self.key = key
        self.authority = authority
        self.state = folder / "service-state"
        self.argv = [programs / "baton-service", "sandbox", *self.command(), "--json"]
        self.argv += authority.issue().flags if authority else []
        self.argv += [*map(str, arguments), *(["--api-key", key] if key else [])]
        self.environment = {name: value for name, value in os.environ.items() if name != "BATON_API_KEY"}
        self.environment |= {"BATON_IMAGE_STORE": str(folder / "images"), "BATON_SCRATCH": str(folder / "scratch")}
        self.environment |= environment or {}
        self.port = 0
        self.start()

    def command(self):
        return ["serve", "--state", self.state]

    def start(self):
        """After `kill`, it comes back at the same `url`, and with another gRPC port."""
        argv = [*self.argv, "--port", str(self.port)]
        self.process = subprocess.Popen(argv, stdout=subprocess.PIPE, env=self.environment)
        with self.process.stdout as output:
            line = output.readline()
        assert line, f"the service exited with status {self.process.wait()}"
        addresses = json.loads(line)
        self.url, self.port = addresses["url"], addresses["port"]
        self.grpc, self.grpc_port = addresses["grpc"], addresses["grpc_port"]
        self.name = addresses.get("name")
        self.channel = dial(self.grpc, self.authority)

    def metadata(self, owner=None, key=None, **others):
        """`others` are named without their "baton-"."""
        pairs = {"authorization": f"Bearer {self.key if key is None else key}", "baton-owner": owner}
        pairs |= {f"baton-{name}": value for name, value in others.items()}
        return tuple((name, value) for name, value in pairs.items() if value is not None)

    def stub(self, name, owner=None, key=None, **others):
        return Stub(self.channel, name, self.metadata(owner, key, **others))

    def kill(self, how=signal.SIGKILL):
        self.channel.close()
        self.process.send_signal(how)
        return self.process.wait(120)

    def close(self):
        if self.process.poll() not in (None, 0):
            self.port = 0
            self.start()  # Only a service can end the sandboxes that a killed one left.
        assert self.kill(signal.SIGTERM) == 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def refusal(call, **fields):
    """The code's name and the message."""
    with pytest.raises(grpc.RpcError) as error:
        call(**fields)
    return f"{error.value.code().name}: {error.value.details()}"


def run(node, id, script, epoch=0, **command):
    command["script"] = script.encode()
    return node.Exec(sandbox={"id": id, "epoch": epoch}, call_id=uuid.uuid4().hex, command=command)


def ids(node, epoch=0):
    return [sandbox.id for sandbox in node.List(epoch=epoch).sandboxes]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def processes_named(name):
    """The host's view of what sandboxes started with `exec -a name`."""
    return [one for one in psutil.process_iter(["cmdline"]) if (one.info["cmdline"] or [])[:1] == [name]]


def owner_folders(service):
    return list((service.state / "owners").iterdir())


@contextlib.contextmanager
def greeter():
    """The port of a server on the host's loopback that says hello."""
    with socketserver.TCPServer(("127.0.0.1", 0), lambda connection, *_: connection.sendall(b"hello\n")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def greeting(port):
    """A script that prints the greeting, or nothing if it cannot connect."""
    return f"cat 2>/dev/null </dev/tcp/127.0.0.1/{port}"
