"""`baton sandbox gateway` in front of real nodes, with TLS on every link."""

import hashlib
import json
import os
import signal
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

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
    assert sorted(path.name for path in cluster.announcements.iterdir()) == ["late.json", "short.json"]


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

    with Cluster(programs, tmp_path / "other") as other:
        other.authority = cluster.authority
        other.node("named", "--announce", cluster.announcements, announce=False)
        wait_until(lambda: "another node has its name" in problems(by_name))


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


@pytest.mark.slow
def test_the_benchmark_runs(baton):
    rows = {row["name"]: row for row in baton.json("bench", "gateway", "--sandboxes", 12, "--rounds", 1)["rows"]}
    assert rows["gateway_burst"]["ours"] > 0 and rows["gateway_burst"]["peer"] > 0
