"""E2B's official SDK and Baton's Python package through gateways, over TLS."""

import random
import urllib.parse

import baton
import pytest

from tests.sandbox.clients import KEY, call, client, wait_until
from tests.sandbox.cluster import Cluster, node_of


@pytest.fixture(scope="module")
def gateways(programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    (folder / "projects.toml").write_text(f'[projects.team]\nkeys = ["{KEY}"]')
    with Cluster(programs, folder) as cluster:
        cluster.node("a")
        cluster.node("b")
        yield [cluster.gateway("--projects", folder / "projects.toml") for _ in range(2)]


@pytest.fixture
def e2b(gateways):
    """Control requests go to one replica, and those for a sandbox's inside to the other."""
    with client("e2b", gateways[0]) as module, pytest.MonkeyPatch.context() as patch:
        patch.setenv("E2B_SANDBOX_URL", gateways[1].url)
        patch.setenv("SSL_CERT_FILE", str(gateways[0].authority.certificate))
        # The SDK reads the authorities when it makes a transport, which it keeps for the life of the process.
        for cache in ["_transports", "_httpx_transports"]:
            patch.setattr(f"e2b.api.client_sync.{cache}", {})
        yield module


def test_the_e2b_sdk(e2b, gateways):
    with e2b.Sandbox.create(metadata={"test": "sdk"}) as sandbox:
        noise = random.Random(1).randbytes(3_000_000)
        watcher = sandbox.files.watch_dir(".")
        sandbox.files.write("noise", noise)
        assert sandbox.files.read("noise", format="bytes") == noise
        assert wait_until(watcher.get_new_events)[0].name
        sandbox.files.make_dir("folder")
        sandbox.files.rename("noise", "folder/noise")
        assert [entry.name for entry in sandbox.files.list("folder")] == ["noise"]
        url = urllib.parse.urlsplit(sandbox.download_url("folder/noise"))
        assert call(gateways[0], "GET", f"{url.path}?{url.query}", headers={}) == (200, noise)

        command = sandbox.commands.run("read line; echo got $line", background=True, stdin=True)
        assert [process.pid for process in sandbox.commands.list()] == [command.pid]
        joined = sandbox.commands.connect(command.pid)
        command.send_stdin("it\n")
        assert command.wait().stdout == joined.wait().stdout == "got it\n"

        forks = sandbox.fork(count=4)
        assert {node_of(one.sandbox_id) for one in [sandbox, *forks]} == {"a", "b"}
        assert len(e2b.Sandbox.list().next_items()) == 5
        for fork in forks:
            assert fork.commands.run("wc -c <folder/noise").stdout == "3000000\n"
            assert fork.kill()
        sandbox.pause()
        assert e2b.Sandbox.connect(sandbox.sandbox_id).files.exists("folder/noise")
        sandbox.files.remove("folder")
    assert not sandbox.is_running()


def test_an_idempotency_key_holds_across_replicas(gateways):
    headers = {"X-API-Key": KEY, "Idempotency-Key": "once"}
    (id,) = {call(gateway, "POST", "/sandboxes", {}, headers)[1]["sandboxID"] for gateway in gateways * 2}
    assert call(gateways[1], "DELETE", f"/sandboxes/{id}")[0] == 204
    reply = call(gateways[0], "POST", "/run_code", {"language": "bash", "code": "echo hi"})[1]
    assert reply["run_result"]["stdout"] == "hi\n"


def test_the_python_package(gateways):
    with baton.Client(gateways[0].url, KEY, owner="python", ca_file=gateways[0].authority.certificate) as connected:
        with connected.create() as sandbox:
            sandbox.files.write("file", "kept")
            for fork in sandbox.fork(2):
                assert connected.get(fork.id).run("cat file").text == "kept"
                fork.destroy()
            assert [info.id for info in connected.list()] == [sandbox.id]
        assert connected.list() == []
