"""`baton sandbox gateway` in front of real nodes, with TLS on every link."""

import base64
import hashlib
import json
import os
import shutil
import signal
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import grpc
import pytest

from tests.certificates import Authority
from tests.sandbox.backends import LIMITS, vm_environment
from tests.sandbox.clients import call
from tests.sandbox.cluster import Cluster, Gateway, node_of
from tests.sandbox.service import Service, Stub, ids, protocol, refusal, run, wait_until


@pytest.fixture(scope="module")
def shared(programs, tmp_path_factory):
    with Cluster(programs, tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.node("a", "--backends", "container")
        cluster.node("b", "--backends", "container,fncall")
        cluster.gateways = [cluster.gateway(), cluster.gateway()]
        yield cluster


@pytest.fixture
def cluster(programs, tmp_path):
    with Cluster(programs, tmp_path) as cluster:
        yield cluster


def create(stub, id, **spec):
    return stub.Create(sandbox={"id": id}, spec=spec).id


def test_any_replica_reaches_a_sandbox_by_its_id(shared):
    first, second = (gateway.stub("SandboxNode", "spread") for gateway in shared.gateways)
    made = [create(first, f"s{number}") for number in range(6)]
    assert set(map(node_of, made)) == {"a", "b"}
    assert [create(second, f"s{number}") for number in range(6)] == made
    assert create(second, made[0]) == made[0]
    for id in made:
        run(first, id, f"kept='{id}'")
    assert [run(second, id, "echo $kept").output.decode().strip() for id in made] == made
    assert sorted(ids(second)) == sorted(made)
    assert second.Update(sandbox={"id": made[0]}).id == made[0]
    assert second.Pause(ids=[made[0], made[1], "absent"]).paused == 2
    assert second.Pause(all=True).paused == 6
    for id in ["s0", "a~absent", "nowhere~s0"]:
        assert refusal(first.Update, sandbox={"id": id}).startswith("NOT_FOUND")
        first.Destroy(id=id)

    claim = first.Claim(epoch=2, keep=[*made[:3], "a~absent"])
    assert (sorted(claim.alive), list(claim.unreached)) == (sorted(made[:3]), [])
    for stale in [refusal(second.List, epoch=1), refusal(second.Create, sandbox={"id": "late", "epoch": 1})]:
        assert stale.startswith("FAILED_PRECONDITION")
    second.Destroy(id=made[0], epoch=2)
    assert sorted(ids(first, 2)) == sorted(made[1:3])
    first.Claim(epoch=2, shut_down=True)


def test_placement_follows_the_backend(shared):
    node = shared.gateways[0].stub("SandboxNode", "backends")
    assert {node_of(create(node, f"s{number}", backend="fncall")) for number in range(3)} == {"b"}
    assert refusal(node.Create, sandbox={"id": "v"}, spec={"backend": "vm"}).startswith(
        "RESOURCE_EXHAUSTED: no sandbox node with the backend vm"
    )
    assert refusal(node.Create, sandbox={"id": "v"}, spec={"backend": "mv"}).startswith("INVALID_ARGUMENT")
    assert "unknown image" in refusal(node.Create, sandbox={"id": "v"}, spec={"image": "absent"})
    assert shared.gateways[0].stub("FnCall").Call(language="bash", code=b"echo hi").run.output == b"hi\n"
    node.Claim(shut_down=True)


def test_the_gateway_names_the_node_that_needs_a_blob(shared):
    gateway = shared.gateways[0]
    blob = {"id": hashlib.sha256(b"content").hexdigest(), "content": b"content"}
    request = {"spec": {"files": [{"path": b"/file", "blob": blob["id"]}]}, "command": {"script": b"cat /file"}}
    assert "keeps no blobs" in refusal(gateway.stub("SandboxBlobs", "blobs").Put, **blob)
    with pytest.raises(grpc.RpcError) as error:
        gateway.stub("SandboxNode", "blobs").RunOnce(**request)
    assert error.value.code() == grpc.StatusCode.DATA_LOSS
    node = dict(error.value.trailing_metadata())["baton-node"]
    gateway.stub("SandboxBlobs", "blobs", node=node).Put(**blob)
    assert gateway.stub("SandboxNode", "blobs", node=node).RunOnce(**request).output == b"content"


def test_every_method_needs_a_key(shared):
    names = ["SandboxNode", "SandboxBlobs", "SandboxProcesses", "SandboxFiles", "FnCall", "Gateway"]
    gateway, node = shared.gateways[0], shared.nodes["a"]
    stubs = [stub for name in names for stub in [Stub(gateway.channel, name), gateway.stub(name, key=node.key)]]
    for stub in [*stubs, node.stub("NodeControl", key=gateway.key)]:
        for method in stub.methods.values():
            request = iter([protocol().WriteFileRequest()]) if method.client_streaming else None
            with pytest.raises(grpc.RpcError) as error:
                list(getattr(stub, method.name)(request))
            assert error.value.code() == grpc.StatusCode.UNAUTHENTICATED, method.full_name
    for service in [gateway, node]:
        assert call(service, "GET", "/health", headers={})[0] == 200
        assert [call(service, "GET", path, headers={})[0] for path in ["/metrics", "/sandboxes"]] == [401, 401]
    metrics = call(gateway, "GET", "/metrics", headers={"X-API-Key": gateway.key})[1]
    assert b'baton_nodes{state="ready"}' in metrics and b'baton_refusals_total{reason="key"}' in metrics


def test_nodes_join_fill_up_and_are_drained(cluster):
    gateway = cluster.gateway()
    node = gateway.stub("SandboxNode")
    for call_, fields in [(node.Create, {"sandbox": {"id": "early"}}), (node.RunOnce, {"command": {"script": b":"}})]:
        assert refusal(call_, **fields).startswith("RESOURCE_EXHAUSTED: no sandbox node is in service")
    # It looks empty, and refuses everything.
    cluster.node("short", environment={"BATON_RESERVE_MB": "100000000"})
    small = cluster.node("small", "--max-sandboxes", 2)
    gateway.await_state("short", "ready")
    gateway.await_state("small", "ready")
    made = [create(node, id) for id in "ab"]
    assert made == ["small~a", "small~b"]
    assert refusal(node.Create, sandbox={"id": "c"}).startswith("RESOURCE_EXHAUSTED")

    cluster.node("late")
    gateway.await_state("late", "ready")
    assert cluster.json("drain", small.url) == {"name": "small", "draining": True, "sandboxes": 2}
    waiting = cluster.command("drain", small.url, "--wait")
    assert "waiting for the 2 sandboxes" in waiting.stderr.readline()
    node.Destroy(id=made[0])
    assert {node_of(create(node, id)) for id in "def"} == {"late"}
    assert run(node, made[1], "echo on").output == b"on\n" and waiting.poll() is None
    node.Destroy(id=made[1])
    assert waiting.communicate(timeout=60)[0] == "small takes no new sandboxes, and has 0\n"

    small.kill()
    small.start()
    assert "is draining" in refusal(small.stub("SandboxNode").Create, sandbox={"id": "g"})
    gateway.await_state("small", "draining")
    wait_until(lambda: gateway.nodes()["late"].sandboxes == 3)
    listed = {one["name"]: one for one in cluster.json("nodes", gateway.url, key=gateway.key)["nodes"]}
    assert (listed["small"]["address"], listed["small"]["capacity"], listed["late"]["sandboxes"]) == (small.url, 2, 3)
    assert cluster.command("nodes", gateway.url, key=gateway.key).communicate()[0].startswith("NAME   STATE")
    assert not cluster.json("drain", small.url, "--undo")["draining"]
    assert small.stub("SandboxNode").Create(sandbox={"id": "g"}) is not None
    assert "is not a node" in cluster.command("drain", gateway.url, key=gateway.key).communicate()[1]
    assert "use https://" in cluster.command("drain", small.url.replace("https", "http")).communicate()[1]
    assert "does not accept the key" in cluster.command("drain", small.url, key="wrong").communicate()[1]
    assert small.kill(signal.SIGTERM) == 0
    assert sorted(path.name.split(".")[0] for path in cluster.announcements.iterdir()) == ["late", "short"]


def test_a_snapshot_is_found_also_where_nodes_share_no_store(cluster):
    for name in "ab":
        cluster.node(name, images=f"images-{name}")
    node = cluster.gateway().stub("SandboxNode")
    original = create(node, "original")
    run(node, original, "echo kept >file")
    image = node.Snapshot(sandbox={"id": original}).image
    with ThreadPoolExecutor() as pool:
        forks = list(pool.map(lambda id: create(node, id, image=image), "wxyz"))
    assert Counter(map(node_of, forks)) == {node_of(original): 4}
    assert run(node, forks[-1], "cat file").output == b"kept\n"


@pytest.mark.slow
def test_a_fork_of_a_machines_memory_stays_on_its_node(programs, cluster, tmp_path_factory):
    for name in "ab":
        cluster.node(name, environment=vm_environment(programs, tmp_path_factory))
    node = cluster.gateway().stub("SandboxNode")
    original = create(node, "original", backend="microvm", limits=LIMITS)
    run(node, original, "kept=yes")
    memory = node.Snapshot(sandbox={"id": original}, with_memory=True).memory
    fork = create(node, "fork", memory=memory)
    assert node_of(fork) == node_of(original) and run(node, fork, "echo $kept").output == b"yes\n"


def test_a_node_that_cannot_be_used_is_listed_with_the_reason(programs, cluster, tmp_path):
    def problems(gateway):
        return " ".join(node.problem for node in gateway.nodes().values())

    named = cluster.node("named", announce=False)
    (cluster.announcements / "future.json").write_text(json.dumps({"version": 2, "url": named.url}))
    assert cluster.gateway().nodes() == {}
    by_name = cluster.gateway("--node", f"localhost:{named.port}", "--node", named.grpc)
    wait_until(lambda: [(name, node.state) for name, node in by_name.nodes().items()] == [("named", "ready")])

    (tmp_path / "wrong").write_text("wrong")
    stranger = ["--tls-ca", Authority(tmp_path).certificate, "--node-key-file", cluster.key_file]
    for flags, words in [(stranger, "not trusted"), ([*cluster.trust, "--node-key-file", tmp_path / "wrong"], "key")]:
        with Gateway(programs, tmp_path, "--node", named.url, *flags) as gateway:
            wait_until(lambda words=words, gateway=gateway: words in problems(gateway))
            assert refusal(gateway.stub("SandboxNode").Create, sandbox={"id": "a"}).startswith("RESOURCE_EXHAUSTED")


def test_a_node_without_a_key_or_a_certificate_is_not_trusted(programs, cluster, tmp_path):
    with Service(programs, tmp_path / "open", "--announce", cluster.announcements, key=None) as node:
        assert cluster.gateway().nodes() == {}
        with Gateway(programs, tmp_path, "--nodes-folder", cluster.announcements) as gateway:
            wait_until(lambda: "start it with --gateway-key-file" in gateway.nodes()[node.url].problem)
            assert refusal(create, stub=gateway.stub("SandboxNode"), id="a").startswith("RESOURCE_EXHAUSTED")
        with Gateway(programs, tmp_path, "--nodes-folder", cluster.announcements, key=None) as gateway:
            gateway.await_state(node.name, "ready")


def test_a_second_node_of_a_name_takes_nothing_from_the_first(programs, shared, tmp_path):
    node = shared.gateways[0].stub("SandboxNode", "twins")
    id = create(node, "a~kept")
    announced = {path.name: path.read_text() for path in shared.announcements.iterdir()}
    with Cluster(programs, tmp_path) as other:  # With a folder of its own, so that the shared gateways see no twin.
        other.authority, other.trust = shared.authority, shared.trust
        twin = other.node("a")
        gateway = other.gateway()
        gateway.await_state("a", "ready")
        shutil.copytree(shared.announcements, other.announcements, dirs_exist_ok=True)
        wait_until(lambda: (one := gateway.nodes().get(twin.url)) and "another node has its name" in one.problem)
        assert run(gateway.stub("SandboxNode", "twins"), id, "echo on").output == b"on\n"
        twin.kill()
        twin.port = 0
        twin.start()
        assert twin.kill(signal.SIGTERM) == 0
        assert {path.name: path.read_text() for path in other.announcements.iterdir()} == announced
    node.Claim(shut_down=True)


def test_the_smaller_of_a_projects_and_a_nodes_limits_lowers_the_default(cluster, tmp_path):
    projects = tmp_path / "projects.toml"
    projects.write_text('[projects.team]\nkeys = ["team"]\nmax_memory = "1G"\nmax_disk = "256M"')
    small = cluster.node("small", "--max-memory", "512M", "--max-disk", "128M", "--projects", projects)
    large = cluster.node("large", "--max-memory", "1536M", "--max-disk", "512M")
    gateway = cluster.gateway("--projects", projects)
    node = gateway.stub("SandboxNode", key="team")
    for one, mebibytes in [(small, (512, 128)), (large, (1024, 256))]:
        gateway.await_state(one.name, "ready")
        limits = node.Update(sandbox={"id": create(node, f"{one.name}~a")}).spec.limits
        assert (limits.memory_bytes >> 20, limits.disk_bytes >> 20) == mebibytes
    assert "grants at most 512" in refusal(create, stub=node, id="small~b", limits={"memory_bytes": 1 << 30})
    for functions in [gateway.stub("FnCall", key="team", node="small"), small.stub("FnCall", key="team")]:
        assert functions.Call(language="bash", code=b"echo hi").run.output == b"hi\n"


def test_a_silent_node_hides_only_its_own_files_and_a_drained_one_is_not_missed(cluster):
    def download(sandbox):
        signed = hashlib.sha256(f"/bin/true:read::{sandbox['envdAccessToken']}".encode()).digest()
        query = urlencode({"path": "/bin/true", "signature": "v1_" + base64.b64encode(signed).decode().rstrip("=")})
        return call(gateway, "GET", f"/files?{query}", headers={})[0]

    cluster.node("stays")
    gateway = cluster.gateway()
    gateway.await_state("stays", "ready")
    key, node = {"X-API-Key": gateway.key}, gateway.stub("SandboxNode", "job")
    sandbox, forged = call(gateway, "POST", "/sandboxes", {}, key)[1], {"envdAccessToken": "forged"}
    goes = cluster.node("goes")
    gateway.await_state("goes", "ready")
    goes.kill()
    assert (download(sandbox), download(forged)) == (200, 503)

    goes.start()
    wait_until(lambda: download(forged) == 401)
    cluster.json("drain", goes.url, "--wait")
    assert goes.kill(signal.SIGTERM) == 0
    assert (ids(node), node.Pause(all=True).paused, list(node.Claim().unreached)) == ([], 0, [])
    assert (call(gateway, "GET", "/sandboxes", headers=key)[0], download(sandbox), download(forged)) == (200, 200, 401)
    wait_until(lambda: list(gateway.nodes()) == ["stays"])


@pytest.mark.skipif(os.geteuid() != 0, reason="a mount namespace needs root")
def test_a_name_stands_for_all_of_its_addresses(programs, cluster, tmp_path):
    class GatewayWithOwnHosts(Gateway):
        def start(self):
            self.argv[:0] = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts]
            super().start()

    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.2 nodes.test\n127.0.0.3 nodes.test\n")
    flags = [*cluster.authority.issue("nodes.test").flags, "--gateway-key-file", cluster.key_file]
    with (
        Service(programs, tmp_path / "a", "--name", "a", "--host", "127.0.0.2", *flags) as first,
        Service(programs, tmp_path / "b", "--name", "b", "--host", "127.0.0.3", *flags) as second,
    ):
        second.kill()
        second.port = first.port
        second.start()
        flags = ["--node", f"nodes.test:{first.port}", "--node-key-file", cluster.key_file, *cluster.trust]
        with GatewayWithOwnHosts(programs, tmp_path, *flags) as gateway:
            gateway.await_state("a", "ready")
            gateway.await_state("b", "ready")
            assert {node_of(create(gateway.stub("SandboxNode"), id)) for id in "wxyz"} == {"a", "b"}


def test_a_gateway_that_cannot_start_says_why(programs, shared):
    def failure(*arguments):
        # Its port is taken, so it could not listen even if a mistake went unnoticed.
        argv = [programs / "baton", "sandbox", "gateway", "--port", str(gateway.port), *map(str, arguments)]
        result = subprocess.run(argv, capture_output=True, text=True, timeout=60, env=gateway.environment)
        assert result.returncode == 2
        return result.stderr

    gateway, folder = shared.gateways[0], ["--nodes-folder", shared.announcements]
    assert "give --node or --nodes-folder" in failure()
    assert "could run code here" in failure(*folder, "--host", "0.0.0.0")
    assert "in the clear" in failure(*folder, "--host", "0.0.0.0", "--api-key", "key")
    assert "in the clear" in failure("--node", "http://node.invalid:8642")
    assert "not the address" in failure("--node", "localhost")
    assert "--tls-key" in failure(*folder, "--tls-cert", shared.authority.certificate)
    assert str(shared.key_file) in failure(*folder, "--tls-ca", shared.key_file)


def test_an_empty_name_of_a_key_file_is_refused(programs, shared):
    port = shared.gateways[0].port  # It is taken, so nothing could listen even if a mistake went unnoticed.
    front, url = ["--tls-cert", "--tls-key", "--api-key-file", "--projects"], shared.gateways[0].url
    for command, flags in [
        (["serve", "--port", port], [*front, "--gateway-key-file"]),
        (["gateway", "--port", port, "--nodes-folder", shared.announcements], [*front, "--node-key-file", "--tls-ca"]),
        (["drain", url], ["--key-file", "--tls-ca"]),
        (["nodes", url], ["--key-file", "--tls-ca"]),
    ]:
        for flag in flags:
            argv = [programs / "baton-service", "sandbox", *map(str, command), flag, ""]
            result = subprocess.run(argv, capture_output=True, text=True, timeout=60)
            assert result.returncode == 2 and f"{flag}: the file's name is empty" in result.stderr


@pytest.mark.slow
def test_the_benchmark_runs(baton):
    rows = {row["name"]: row for row in baton.json("bench", "gateway", "--sandboxes", 12, "--rounds", 1)["rows"]}
    assert rows["gateway_burst"]["ours"] > 0 and rows["gateway_burst"]["peer"] > 0
