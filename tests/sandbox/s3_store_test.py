"""The image store in a bucket of a real SeaweedFS, on loopback."""

import contextlib
import json
import random
import signal
import socket
import subprocess
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.sandbox.layers import Machine, Node, entry, needs_root, tar
from tests.sandbox.service import ROOT, processes_named, wait_until

PARTS = ["master", "volume", "filer", "s3"]
PORT_FLAGS = [f"-{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]
LAYER = tar(*(entry(f"data/{name}", random.Random(name).randbytes(1 << 20)) for name in "abc"))


class SeaweedFS:
    def __init__(self, folder):
        with contextlib.ExitStack() as stack:
            ports = {flag: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for flag in PORT_FLAGS}
            self.ports = {flag: listener.getsockname()[1] for flag, listener in ports.items()}
        keys = [{"accessKey": "key", "secretKey": "se:cr/et"}]
        identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        argv = [subprocess.check_output([ROOT / "tools/setup/seaweedfs.sh"], text=True).strip(), "server", "-s3"]
        argv += ["-ip=127.0.0.1", "-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"]
        argv += [f"-dir={folder}", f"-s3.config={folder}/s3.json"]
        argv += [f"-{part}.localSocket={folder}/{part}.socket" for part in ("filer", "s3")]
        argv += [f"{flag}={port}" for flag, port in self.ports.items()]
        # It would wait 15 s before it made a second volume.
        environment = {"HOME": str(folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with open(folder / "log", "w") as log:
            self.process = subprocess.Popen(argv, cwd=folder, stdout=log, stderr=log, env=environment)

    def filer(self, method, path, data=None):
        """Reaches the bucket's files without S3."""
        request = urllib.request.Request(f"http://127.0.0.1:{self.ports['-filer.port']}/buckets/{path}", data)
        request.method = method
        request.add_header("Content-Type", "application/octet-stream")
        request.add_header("Accept", "application/json")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return reply.read()

    def names(self, folder):
        entries = json.loads(self.filer("GET", f"{folder}/?limit=9999"))["Entries"] or []
        return [found["FullPath"].removeprefix("/buckets/") for found in entries]

    def is_ready(self):
        assert self.process.poll() is None
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.ports["-s3.port"])):
            return self.filer("PUT", "images/ready", b"yes")

    def close(self):
        self.process.kill()
        self.process.wait()
        for part in PARTS:
            Path(f"/tmp/seaweedfs-{part}-grpc-{self.ports[f'-{part}.port.grpc']}.sock").unlink(missing_ok=True)

    @contextlib.contextmanager
    def stopped(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = SeaweedFS(tmp_path_factory.mktemp("weed"))
    try:
        wait_until(server.is_ready)
        yield server
    finally:
        server.close()


@pytest.fixture
def prefix(tmp_path):
    return f"images/{tmp_path.name}"


@pytest.fixture
def machine(programs, tmp_path, server, prefix):
    machine = Machine(programs, tmp_path, BATON_IMAGE_STORE=f"s3://{prefix}", BATON_STORE_PATIENCE_SECONDS="30")
    machine.environment |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.ports['-s3.port']}", "no_proxy": "*"}
    machine.environment |= {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "se:cr/et"}
    return machine


def test_an_image_is_stored_used_and_collected(machine):
    machine.environment["BATON_IMAGE_STORE"] += "/a b+c&é/"
    machine.add("layer", LAYER)
    assert machine.run(["layer"], "cat /data/* | wc -c") == f"{3 << 20}\n"
    assert [image["name"] for image in json.loads(machine.baton("image", "list", "--json").stdout)["images"]] == [
        "layer:latest"
    ]
    assert machine.collect()["layers"] == 0
    machine.baton("image", "remove", "layer")
    assert machine.collect("1h")["layers"] == 0
    collected = machine.collect()
    assert (collected["images"], collected["layers"]) == (1, 1) and collected["bytes"] > 3 << 20
    assert "unknown image" in machine.run(["layer"], "true", status=2)


def test_wrong_settings_are_not_an_unknown_image(machine):
    assert "SignatureDoesNotMatch" in machine.run(["layer"], "true", status=1, AWS_SECRET_ACCESS_KEY="wrong")
    assert "NoSuchBucket" in machine.run(["layer"], "true", status=1, BATON_IMAGE_STORE="s3://absent")
    assert "AWS_ENDPOINT_URL" in machine.add("layer", LAYER, status=2, AWS_ENDPOINT_URL="127.0.0.1")


def test_a_damaged_chunk_is_our_failure(machine, server, prefix):
    machine.add("layer", LAYER)
    (pack,) = server.names(f"{prefix}/packs")
    damaged = bytearray(server.filer("GET", pack))
    damaged[-1000] ^= 1
    server.filer("PUT", pack, damaged)
    assert "is damaged" in machine.run(["layer"], "cat /data/c >/dev/null; exit 7", status=1)


@needs_root
def test_an_outage_in_mid_command_is_our_failure(machine, server):
    machine.add("layer", LAYER)
    gate = uuid.uuid4().hex
    with ThreadPoolExecutor() as pool:
        script = f"cat /data/a >/dev/null; (exec -a {gate} sleep 100); cat /data/c; exit 7"
        running = pool.submit(machine.run, ["layer"], script, status=1, BATON_STORE_PATIENCE_SECONDS="0.2")
        (waiting,) = wait_until(lambda: processes_named(gate))
        with server.stopped():
            waiting.kill()
            wait_until(lambda: machine.cached("failures/*"))
        assert "the image store failed during the command" in running.result()
    assert machine.run(["layer"], "wc -c </data/c; cat /data/c >/dev/null") == f"{1 << 20}\n"


@needs_root
@pytest.mark.slow
def test_a_short_outage_passes_and_a_stall_is_our_failure(machine, server):
    machine.add("layer", LAYER)
    with Node(machine) as node, ThreadPoolExecutor() as pool:
        node.create("a", "layer")
        with server.stopped():
            reading = pool.submit(node.run, "a", "cat /data/a | wc -c")
            time.sleep(1)
        assert reading.result() == f"{1 << 20}\n"
        with server.stopped():
            reading = pool.submit(node.failure, "a", "cat /data/c | wc -c")
            wait_until(lambda: machine.cached("failures/*"))
        assert "has not answered" in reading.result()


@pytest.mark.slow
def test_a_long_list_is_read_page_by_page(machine, server, prefix):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda index: server.filer("PUT", f"{prefix}/packs/{index:064x}", b"x"), range(1050)))
    assert machine.collect()["bytes"] == 1050
