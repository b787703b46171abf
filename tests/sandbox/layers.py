"""An image store and a scratch folder of a test's own, and nodes that use them."""

import contextlib
import io
import json
import os
import signal
import subprocess
import tarfile

import grpc
import psutil
import pytest

from tests.sandbox.service import Stub, run

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount EROFS")
LOADINGS = [pytest.param("on_demand", marks=needs_root), pytest.param("eager", marks=needs_root), "unpacked"]
CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]


def entry(name, content=b"", **fields):
    """A tar member: a file unless `type` says otherwise."""
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def folder(name, **fields):
    return entry(name, type=tarfile.DIRTYPE, **{"mode": 0o755, **fields})


def link(name, target, type=tarfile.SYMTYPE):
    return entry(name, type=type, linkname=target)


def tar(*entries, format=tarfile.PAX_FORMAT):
    with io.BytesIO() as file:
        with tarfile.open(fileobj=file, mode="w", format=format) as archive:
            for info, content in entries:
                archive.addfile(info, io.BytesIO(content))
        return file.getvalue()


class Machine:
    def __init__(self, programs, folder, **variables):
        self.programs = programs
        self.folder = folder
        self.store = folder / "store"
        self.scratch = folder / "scratch"
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        self.environment |= {"BATON_IMAGE_STORE": str(self.store), "BATON_SCRATCH": str(self.scratch)}
        self.environment |= {"BATON_STORE_PATIENCE_SECONDS": "0.2", **variables}

    def baton(self, *arguments, status=0, **variables):
        argv = [self.programs / "baton", *map(str, arguments)]
        options = {"env": self.environment | variables, "cwd": self.folder, "errors": "surrogateescape"}
        result = subprocess.run(argv, capture_output=True, timeout=300, **options)
        assert status in (None, result.returncode), result.stdout + result.stderr
        return result

    def add(self, name, source, status=0, **variables):
        """Imports a folder or an archive's bytes. Returns the layer's id, or the error."""
        if isinstance(source, bytes):
            archive, source = source, self.folder / f"{name}.tar"
            source.write_bytes(archive)
        result = self.baton("image", "import", source, "--name", name, "--json", status=status, **variables)
        return result.stderr if result.returncode else json.loads(result.stdout)["layers"][0]

    def run(self, layers, script, status=0, **variables):
        flags = [word for layer in layers for word in ("--layer", layer)]
        result = self.baton("sandbox", "run", *flags, "--", "bash", "-c", script, status=status, **variables)
        return result.stderr if status else result.stdout

    def collect(self, grace="0"):
        return json.loads(self.baton("image", "gc", "--grace", grace, "--json").stdout)

    def cached(self, pattern):
        return sorted(self.scratch.glob(f"*/*/{pattern}"))

    def data_servers(self):
        """The live baton-layerd processes that use this scratch folder."""
        found = []
        for presence in self.cached("processes/server-*"):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(int(presence.name.split("-")[2]))
                found += [process] if str(self.scratch) in " ".join(process.cmdline()) else []
        return found


class Node:
    """Leaving the `with` block ends its sandboxes."""

    def __init__(self, machine, **variables):
        self.machine = machine
        self.variables = variables
        self.start()

    def start(self):
        folder = self.machine.folder
        argv = [self.machine.programs / "baton-sandbox", "node", "--socket", folder / "socket"]
        argv += ["--state", folder / "state", "--blobs", folder / "blobs"]
        self.process = subprocess.Popen(argv, env=self.machine.environment | self.variables)
        self.channel = grpc.insecure_channel(f"unix:{folder}/socket", CHANNEL_OPTIONS)
        grpc.channel_ready_future(self.channel).result(60)
        self.api = Stub(self.channel, "SandboxNode")

    def kill(self, how=signal.SIGKILL):
        self.channel.close()
        self.process.send_signal(how)
        self.process.wait(120)

    def create(self, id, *layers, **spec):
        self.api.Create(sandbox={"id": id}, spec={"layers": layers, **spec})

    def run(self, id, script):
        result = run(self.api, id, script)
        assert result.exit_code == 0, result.output
        return result.output.decode()

    def failure(self, id, script):
        with pytest.raises(grpc.RpcError) as error:
            run(self.api, id, script)
        assert error.value.code() == grpc.StatusCode.INTERNAL
        return error.value.details()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is not None:
            self.start()
        self.kill(signal.SIGTERM)
