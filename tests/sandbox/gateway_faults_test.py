"""Nodes and gateways that die or fall silent, as a client and as a job's proxy see them."""

import os
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.sandbox.cluster import Cluster, frozen, node_of
from tests.sandbox.proxy import proxy_for
from tests.sandbox.service import ids, processes_named, refusal, run, wait_until


@pytest.fixture
def cluster(programs, tmp_path):
    with Cluster(programs, tmp_path) as cluster:
        yield cluster


def answer(call, **fields):
    """Asks until there is an answer, as a job does."""

    def attempt():
        try:
            return [call(**fields)]
        except grpc.RpcError as error:
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED):
                raise

    return wait_until(attempt)[0]


def waiting_command(id):
    """An Exec that counts its runs, and the name of the process that holds it up."""
    marker = os.urandom(8).hex()
    script = f"echo x >>count; (exec -a {marker} sleep 600); wc -l <count"
    command = {"script": script.encode(), "timeout_seconds": 600}
    return {"sandbox": {"id": id}, "call_id": "1", "command": command}, marker


def placed(proxy, id):
    return (proxy.state / "placed" / f"{id}.placed").read_text().split()[1]


def test_a_node_that_restarts_keeps_its_sandboxes_and_one_that_stays_away_loses_them(cluster):
    only = cluster.node("only")
    patient, hasty = cluster.gateway(), cluster.gateway(seconds=1)
    id = patient.stub("SandboxNode", "job").Create(sandbox={"id": "a"}).id
    run(patient.stub("SandboxNode", "job"), id, "kept=yes")
    only.kill()
    hasty.await_state("only", "lost")
    for gateway, code in [(patient, "UNAVAILABLE"), (cluster.gateway(), "UNAVAILABLE"), (hasty, "NOT_FOUND")]:
        assert refusal(gateway.stub("SandboxNode", "job").Update, sandbox={"id": id}).startswith(code)
    assert refusal(patient.stub("SandboxNode", "job").List).startswith("UNAVAILABLE")
    assert ids(hasty.stub("SandboxNode", "job")) == []
    for gateway in [patient, hasty]:
        claim = gateway.stub("SandboxNode", "job").Claim(keep=[id])
        assert (list(claim.alive), list(claim.unreached)) == ([], ["only"])

    only.port = 0
    only.start()
    again = {"sandbox": {"id": id}, "call_id": "1", "command": {"script": b"echo $kept"}}
    assert answer(patient.stub("SandboxNode", "job").Exec, **again).output == b"yes\n"


def test_a_command_runs_once_when_its_gateway_and_its_proxy_are_killed(programs, cluster):
    cluster.node("a")
    first, second = cluster.gateway(), cluster.gateway()
    with proxy_for(programs, first) as proxy, ThreadPoolExecutor() as pool:
        both = f"{first.url},{second.url}"
        node = proxy.start(address=both)
        assert node.Create(sandbox={"id": "a"}).id == ""
        request, marker = waiting_command("a")
        interrupted = pool.submit(refusal, node.Exec, **request)
        (sleeper,) = wait_until(lambda: processes_named(marker))
        first.kill()
        assert interrupted.result().startswith("UNAVAILABLE")
        assert ids(node) == ["a"]
        proxy.kill()
        node = proxy.start(address=both)
        assert node.Claim(keep=["a", "b"]).alive == ["a"]
        node.Create(sandbox={"id": "a"})
        sleeper.terminate()
        assert node.Exec(**request).output.endswith(b"1\n")
        assert (node.Update(sandbox={"id": "a"}).id, node.Pause(ids=["a"]).paused) == ("a", 1)

        proxy.kill()
        file = proxy.state / "placed/a.placed"
        line = file.read_text()
        file.write_text("2" + line[1:])
        assert "has version 2" in proxy.spawn(address=both).communicate(timeout=60)[1]
        file.write_text(line)
        proxy.start(address=both).Claim(shut_down=True)
        assert proxy.process.wait(60) == 0 and list(proxy.state.iterdir()) == []
    assert cluster.nodes["a"].stub("NodeControl").Report().sandboxes == {}


def test_a_sandbox_that_was_given_up_in_a_partition_is_never_used_again(programs, cluster):
    cut_off = cluster.node("cut-off")
    gateway = cluster.gateway(seconds=2)
    with proxy_for(programs, gateway) as proxy, ThreadPoolExecutor() as pool:
        node = proxy.start()
        answer(node.Create, sandbox={"id": "a"})
        (change,) = run(node, "a", "seq 50000 >big; touch -d @1 big", record_changes=True).changes
        assert change.blob
        request, marker = waiting_command("a")
        interrupted = pool.submit(refusal, lambda: answer(node.Exec, **request))
        wait_until(lambda: processes_named(marker))
        with frozen(cut_off):
            assert interrupted.result().startswith("NOT_FOUND")
            cluster.node("other")
            answer(node.Create, sandbox={"id": "a"}, spec={"files": [change]})
            assert node_of(placed(proxy, "a")) == "other"
        gateway.await_state("cut-off", "ready")
        proxy_sees = {"sandbox": {"id": "a"}, "call_id": "2", "command": {"script": b"ls; wc -l <big"}}
        assert answer(node.Exec, **proxy_sees).output == b"big\n50000\n"
        wait_until(lambda: processes_named(marker) == [])
        assert [sandbox.id for sandbox in answer(node.List).sandboxes] == ["a"]


def test_a_proxy_leaves_a_gateway_that_has_no_nodes(programs, cluster):
    node = cluster.node("a", announce=False)
    blind, sighted = cluster.gateway(), cluster.gateway("--node", node.url)
    with proxy_for(programs, blind) as proxy:
        stub = proxy.start(address=f"{blind.url},{sighted.url}")
        assert answer(stub.RunOnce, command={"script": b"echo hi"}).output == b"hi\n"


@pytest.mark.slow
def test_a_proxy_leaves_a_gateway_that_falls_silent(programs, cluster):
    cluster.node("a")
    first, second = cluster.gateway(), cluster.gateway()
    with proxy_for(programs, first) as proxy, ThreadPoolExecutor() as pool:
        node = proxy.start(address=f"{first.url},{second.url}")
        node.Create(sandbox={"id": "a"})
        request, marker = waiting_command("a")
        interrupted = pool.submit(refusal, node.Exec, **request)
        (sleeper,) = wait_until(lambda: processes_named(marker))
        with frozen(first):
            sleeper.terminate()
            assert interrupted.result().startswith("UNAVAILABLE")
            assert node.Exec(**request).output.endswith(b"1\n")
