"""What lets a node hold many sandboxes: idle pauses, lifetimes, CPU classes, page merging, admission and snapshots."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from tests.sandbox.service import ROOT, Service, ids, refusal, run, wait_until

COUNTER = "while :; do echo >>ticks; sleep 0.01; done &"


@pytest.fixture(scope="module")
def service(programs, tmp_path_factory):
    with Service(programs, tmp_path_factory.mktemp("density")) as started:
        yield started


@pytest.fixture
def node(service):
    yield service.stub("SandboxNode")
    for id in ids(service.stub("SandboxNode")):
        service.stub("SandboxNode").Destroy(id=id)


def info(node, id):
    return node.Update(sandbox={"id": id})


def test_an_idle_sandbox_is_frozen_until_its_next_command(node):
    node.Create(sandbox={"id": "a"}, spec={"idle_pause_seconds": 0.2})
    run(node, "a", "kept=yes; while :; do date +%s%N >>ticks; sleep 0.01; done &")
    assert run(node, "a", "sleep 0.5; echo awake").output == b"awake\n"
    wait_until(lambda: info(node, "a").idle)
    time.sleep(1)
    woken = run(node, "a", "sleep 0.2; echo $kept; cat ticks").output.split()
    ticks = list(map(int, woken[1:]))
    assert woken[0] == b"yes" and max(b - a for a, b in zip(ticks, ticks[1:], strict=False)) > 0.5e9
    assert not info(node, "a").paused


def test_a_lifetime_ends_or_pauses_a_sandbox_unless_it_is_extended(node):
    for id in ("ends", "extended", "spared"):
        node.Create(sandbox={"id": id}, spec={"lifetime_seconds": 600})
    node.Create(sandbox={"id": "pauses"}, spec={"lifetime_seconds": 0.1, "pause_at_end": True})
    node.Pause(ids=["spared"])
    for id in ("spared", "ends"):
        node.Update(sandbox={"id": id}, lifetime_seconds=0.5)
    assert node.Update(sandbox={"id": "extended"}, lifetime_seconds=0).ends == 0
    assert "NOT_FOUND" in refusal(node.Exec, sandbox={"id": "ends"}, call_id="1", command={"script": b"sleep 50"})
    assert ids(node) == ["extended", "pauses", "spared"] and info(node, "pauses").paused
    assert run(node, "spared", "sleep 0.3").exit_code == run(node, "pauses", "true").exit_code == 0


def test_cpu_classes_and_page_merging_reach_the_kernel(node):
    def once(script, **spec):
        return node.RunOnce(spec=spec, command={"script": script.encode()}).output.decode()

    policy = "chrt -p $$ | grep -o 'SCHED_[A-Z]*'; chrt -o 0 true 2>/dev/null || echo stuck"
    assert once(policy) == once(policy, cpu_class="LATENCY_SENSITIVE") == "SCHED_OTHER\n"
    assert once(policy, cpu_class="BEST_EFFORT") == "SCHED_IDLE\nstuck\n"
    if "ksm_merge_any" in Path("/proc/self/ksm_stat").read_text():
        merges = "grep merge_any /proc/self/ksm_stat"
        assert (once(merges).split()[1], once(merges, merge_pages=True).split()[1]) == ("no", "yes")


@pytest.mark.parametrize("backend", ["container", "fncall"])
def test_a_program_runs_without_a_shell_and_leaves_nothing_for_the_next(node, backend):
    def once(*argv):
        return node.RunOnce(spec={"backend": backend}, command={"argv": [word.encode() for word in argv]})

    assert once("echo", "$HOME;", "*").output == b"$HOME; *\n"
    missing = once("no-such-program")
    assert missing.exit_code == 127 and not missing.environment_crashed
    assert [once("mkdir", "/tmp/mark").exit_code for _ in range(8)] == [0] * 8


def test_forks_start_from_a_paused_sandboxs_files_and_then_part(node):
    node.Create(sandbox={"id": "a"})
    changes = "echo one >f; ln f g; rm /usr/bin/yes; rm -r /usr/share/git-core; mkdir /usr/share/git-core"
    assert run(node, "a", f"{changes}; mkdir locked; echo in >locked/f; chmod 0 locked; {COUNTER}").exit_code == 0
    node.Pause(ids=["a"])
    image = node.Snapshot(sandbox={"id": "a"}).image
    assert info(node, "a").paused and node.Snapshot(sandbox={"id": "a"}).image == image
    for id in "bc":
        node.Create(sandbox={"id": id}, spec={"image": image})
        look = f"cat f g; echo {id} >f; ls /usr/share/git-core; which yes; chmod 700 locked; cat locked/f"
        assert run(node, id, look).output == b"one\none\nin\n"
    node.Create(sandbox={"id": "d"}, spec={"image": node.Snapshot(sandbox={"id": "b"}).image})
    assert [run(node, id, "cat f").output for id in "abcd"] == [b"one\n", b"b\n", b"c\n", b"b\n"]
    assert run(node, "a", "kill $!").exit_code == 0


def test_a_new_node_knows_lifetimes_and_can_snapshot(service, node):
    node.Create(sandbox={"id": "a"}, spec={"labels": {"k": "v"}})
    run(node, "a", "echo kept >f")
    ends = node.Update(sandbox={"id": "a"}, lifetime_seconds=500).ends
    service.kill()
    service.start()
    node = service.stub("SandboxNode")
    assert info(node, "a").ends == pytest.approx(ends, abs=1) and info(node, "a").spec.labels == {"k": "v"}
    image = node.Snapshot(sandbox={"id": "a"}).image
    assert node.RunOnce(spec={"image": image}, command={"script": b"cat f"}).output == b"kept\n"


def test_a_node_without_memory_to_spare_refuses(programs, tmp_path):
    with Service(programs, tmp_path, environment={"BATON_RESERVE_MB": "100000000"}) as service:
        node = service.stub("SandboxNode")
        assert refusal(node.Create, sandbox={"id": "a"}).startswith("RESOURCE_EXHAUSTED: the node has")
        assert ids(node) == []


def bench(programs, *arguments):
    command = [programs / "baton", "bench", *arguments, "--json"]
    output = subprocess.check_output(command, env={**os.environ, "BATON_ROOT": str(ROOT)}, timeout=900)
    return {row["name"]: row for row in json.loads(output)["rows"]}


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="crun and runc need root")
def test_the_benchmark_runs_beside_real_runtimes(programs):
    owner = os.stat(os.devnull).st_uid
    rows = bench(programs, "sandbox", "--rounds", "1")
    assert os.stat(os.devnull).st_uid == owner
    assert all(rows[name]["ratio"] > 0 for name in ("lifecycle_crun", "lifecycle_runc", "exec_crun", "fncall"))


def test_cycles_leave_nothing(programs):
    rows = bench(programs, "density", "--only", "cycles", "--cycles", "200")
    assert all(rows[name]["ours"] == rows[name]["peer"] for name in ("descriptors", "mounts", "cgroups", "state_files"))


def test_a_deadline_that_passed_in_a_pause_stays_dropped_after_a_restart(service, node):
    node.Create(sandbox={"id": "a"})
    node.Pause(ids=["a"])
    node.Update(sandbox={"id": "a"}, lifetime_seconds=0.001)
    time.sleep(0.01)
    run(node, "a", "true")
    service.kill()
    service.start()
    assert run(service.stub("SandboxNode"), "a", "sleep 0.3").exit_code == 0
