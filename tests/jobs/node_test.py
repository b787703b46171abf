"""What a job asks of its node, and how it takes a node that is short of memory or of privileges."""

import itertools
import os
import shlex

import pytest

from tests.jobs.command import gate
from tests.jobs.process_tree import read

CASES = {"a": ({"verify": "test -e done"}, ["touch done"])}
NO_ROOM = {"BATON_RESERVE_MB": "100000000"}


def test_a_job_waits_for_memory_and_counts_a_failure_only_after_its_bound(baton):
    baton.environment |= NO_ROOM
    log = baton.folder / "log"
    launcher = baton.start(*baton.scripted_job(CASES, "[eval]\nsamples = 2\n[rollout]\nmax_retries = 0"), log=log)
    baton.wait_until(lambda: "waiting for room for a sandbox: the node has" in log.read_text())
    baton("preempt", baton.run)
    assert launcher.wait() == 75 and log.read_text().count("waiting for room") == 1
    assert [rollout["state"] for rollout in baton.export()] == ["running"] * 2

    result = baton.json("resume", baton.run, "--set", "sandbox.wait_seconds=0.3")
    assert (result["mean_reward"], result["infra_failures"]) == (None, 2)
    assert all("sandbox.wait_seconds" in row["note"] for row in result["results"])


def test_a_verifier_without_room_is_our_failure(baton):
    baton.environment |= NO_ROOM
    job = baton.scripted_job({"a": ({"verify": "true"}, [])}, "[sandbox]\nwait_seconds = 0\n[rollout]\nmax_retries = 0")
    assert [(row["reward"], row["end_reason"]) for row in baton.json(*job)["results"]] == [(None, "infra_failure")]


@pytest.mark.skipif(os.geteuid() != 0, reason="hiding the cgroups needs root")
def test_unenforced_limits_are_printed_once_by_each_command(baton):
    wrapper = baton.folder / "without-cgroups"
    inner = f'umount -Rl /sys/fs/cgroup && exec {shlex.quote(str(baton.program))} "$@"'
    wrapper.write_text(f'#!/bin/sh\nexec unshare --mount --propagation private sh -c {shlex.quote(inner)} sh "$@"\n')
    wrapper.chmod(0o755)
    baton.program = wrapper
    logs = [baton.folder / "first", baton.folder / "second"]
    (baton.fault_points / "after-commit-reply").touch()
    launcher = baton.start(*baton.scripted_job({"a": ({"verify": "true"}, [gate(1)])}), log=logs[0])
    baton.wait_at_gate(1)
    baton("stop", baton.run)
    assert launcher.wait() == 75 and "starting another" in logs[0].read_text()
    launcher = baton.start("resume", baton.run, log=logs[1])
    baton.open_gate(1)
    assert launcher.wait() == 0
    for text in [log.read_text() for log in logs]:
        assert text.count("warning: sandboxes are weaker") == text.count("The CPU limit is not enforced.") == 1, text


@pytest.mark.parametrize(
    ("key", "cause"),
    [('backend = "docker"', '"container" or "fncall"'), ('cpu_class = "low"', "best_effort"), ("idle_pause = -1", "0")],
)
def test_bad_sandbox_keys(baton, key, cause):
    errors = baton(*baton.scripted_job(CASES, f"[sandbox]\n{key}"), status=2).stderr
    assert "job.toml: line 7" in errors and cause in errors


def test_the_sandbox_keys_reach_the_agent_and_the_verifier(baton):
    look = "python3 -c 'import os; print(os.sched_getscheduler(0) == os.SCHED_IDLE)'"
    look += "; grep -s merge_any /proc/self/ksm_stat; true"
    keys = '[sandbox]\nbackend = "fncall"\ncpu_class = "best_effort"\nmerge_pages = true'
    (rollout,) = baton.evaluate({"a": ({"verify": look}, [look])}, keys).values()
    merges = "ksm_merge_any: yes\n" if "merge_any" in read("self", "ksm_stat") else ""
    assert rollout["turns"][0]["output"] == rollout["verifier"]["output"] == f"True\n{merges}"


@pytest.mark.slow
def test_a_sandbox_is_paused_while_it_waits_for_its_turn(baton):
    ticker = "while :; do date +%s%N >>ticks; sleep 0.01; done &"
    cases = dict.fromkeys("ab", ({"verify": "true"}, [ticker, "sleep 2", "sleep 2", "sleep 0.2; cat ticks"]))
    rollouts = baton.evaluate(cases, "max_output_bytes = 100000\n[sandbox]\nidle_pause = 0.1\nmax_commands = 1")
    ticks = list(map(int, rollouts["a"]["turns"][-1]["output"].split()))
    assert max(later - earlier for earlier, later in itertools.pairwise(ticks)) > 1e9
