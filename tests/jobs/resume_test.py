"""A rollout goes on where it was, in its own sandbox or in one rebuilt from the record."""

import shutil
import signal
import time

import pytest

from tests.jobs.process_tree import is_alive, read

# Each command adds a line, so one that ran twice or not at all shows in the file.
COMMANDS = ["mkdir d; cd d; word=two; echo one >> log", "echo $word >> log; sleep 1.5", "echo three >> log; cat log"]
CASES = {"count": ({"verify": "[[ $(<d/log) == $'one\\ntwo\\nthree' ]]"}, COMMANDS)}


def start_and_reach_sleep(baton, cases=CASES, settings="", seconds="1.5"):
    launcher = baton.start(*baton.scripted_job(cases, settings))
    baton.wait_until(lambda: any(seconds in read(pid, "cmdline") for pid in baton.tree.named("sleep")))
    return launcher, baton.processes()


def assert_finishes_once(baton, rebuilds=0):
    assert baton.json("resume", baton.run)["mean_reward"] == 1
    (rollout,) = baton.export()
    assert (rollout["turns"][-1]["output"], rollout["sandbox_rebuilds"]) == ("one\ntwo\nthree\n", rebuilds)
    assert baton.json("verify", baton.run)["ok"]


@pytest.mark.parametrize("victims", [["launcher"], ["coordinator"], ["sandbox"], ["launcher", "sandbox"]])
def test_a_running_command_is_joined_after_sigkill(baton, victims):
    launcher, processes = start_and_reach_sleep(baton)
    assert "already running" in baton("resume", baton.run, status=2).stderr
    baton.kill(*[processes[role] for role in victims])
    assert launcher.wait() == (-9 if "launcher" in victims else 0)
    assert baton.status()["state"] == ("interrupted" if "launcher" in victims else "finished")
    for name in ["job.toml", "tasks.jsonl", "script.jsonl"]:
        (baton.folder / name).unlink()
    assert_finishes_once(baton)
    baton.assert_nothing_is_left()


def test_a_sandbox_that_is_killed_is_rebuilt(baton):
    launcher, _ = start_and_reach_sleep(baton)
    baton.kill(*baton.tree.named("baton-guest"))
    assert launcher.wait() == 0
    assert_finishes_once(baton, rebuilds=1)


def test_a_verifier_that_is_killed_runs_again_on_the_same_episode(baton):
    launcher, _ = start_and_reach_sleep(baton, {"a": ({"verify": "sleep 1.5; test -e done"}, ["touch done"])})
    baton.kill(*baton.tree.named("baton-guest"))
    assert launcher.wait() == 0
    assert [rollout["reward"] for rollout in baton.export()] == [1]


@pytest.mark.parametrize("notice", [signal.SIGTERM, signal.SIGINT, "preempt"])
def test_a_notice_pauses_a_command_and_the_pause_is_not_charged(baton, notice):
    commands = [*COMMANDS[:1], "echo $word >> log; for i in {1..10}; do sleep 0.101; done", *COMMANDS[2:]]
    cases = {"count": (CASES["count"][0], commands)}
    launcher, processes = start_and_reach_sleep(baton, cases, "command_timeout = 3\nmax_seconds = 3", seconds="0.101")
    baton("preempt", baton.run) if notice == "preempt" else launcher.send_signal(notice)
    assert launcher.wait() == 75
    assert (baton.status()["state"], baton.processes()) == ("preempted", {})
    frozen = baton.tree.alive()
    time.sleep(3.2 if notice == "preempt" else 0.3)
    assert baton.tree.alive() == frozen and is_alive(processes["sandbox"])
    assert_finishes_once(baton)
    assert not baton.export()[0]["turns"][1]["timed_out"]


def test_stop_frees_everything_and_a_copy_of_the_run_goes_on(baton):
    launcher, _ = start_and_reach_sleep(baton)
    assert baton.json("stop", baton.run)["state"] == "preempted"
    assert launcher.wait() == 75
    baton.assert_nothing_is_left()
    baton.run = shutil.copytree(baton.run, baton.folder / "copy")
    assert_finishes_once(baton, rebuilds=1)


@pytest.mark.parametrize("victims", [["launcher"], ["launcher", "sandbox"]])
def test_orphans_expire(baton, victims):
    _, processes = start_and_reach_sleep(baton, settings="[sandbox]\nttl = 1")
    baton.kill(*[processes[role] for role in victims])
    baton.wait_until(lambda: not baton.tree.named("baton-guest"), seconds=60)
    assert_finishes_once(baton, rebuilds=1)
    baton.assert_nothing_is_left()


def test_background_processes_come_back_by_replay_unless_it_diverges(baton):
    def case(first):
        return {"verify": "test -e done"}, [f"{first}; sleep 600 & job=$!", "sleep 1.5", "kill $job && touch done"]

    baton.start(*baton.scripted_job({"same": case("echo 1"), "differs": case("date +%N")}))
    baton.wait_until(lambda: [len(rollout["turns"]) for rollout in baton.export()] == [2, 2])
    baton("stop", baton.run)
    result = baton.json("resume", baton.run)
    assert (result["mean_reward"], result["infra_failures"]) == (1, 1)
    same, failed, retry = baton.export()
    assert (same["sandbox_rebuilds"], retry["task"], retry["attempt"]) == (1, "differs", 1)
    assert (failed["reward"], failed["end_reason"], failed["drop_reason"]) == (None, "infra_failure", "retried")
    assert "when turn 0 ran again, its output was different" in failed["note"]


def test_a_sandbox_with_a_special_file_is_replayed_however_often_it_is_lost(baton):
    commands = ["mkfifo pipe", *[f"sleep 0.30{i}; test -p pipe" for i in range(5)]]
    launcher = baton.start(*baton.scripted_job({"a": ({"verify": "true"}, commands)}))
    for i in range(5):
        baton.wait_until(lambda i=i: any(f"0.30{i}" in read(pid, "cmdline") for pid in baton.tree.named("sleep")))
        baton.kill(*baton.tree.named("baton-guest"))
    assert launcher.wait() == 0
    (rollout,) = baton.export()
    assert [turn["exit_code"] for turn in rollout["turns"]] == [0] * 6 and rollout["sandbox_rebuilds"] >= 4


def test_budgets_hold_across_resumes(baton):
    cases = {
        "turns": ({"verify": "true"}, ["true", "true", "sleep 1.5", "true"]),
        "time": ({"verify": "true"}, ["sleep 1", "sleep 1.6", "true"]),
    }
    start_and_reach_sleep(baton, cases, "max_turns = 3\nmax_seconds = 2.4", seconds="1.6")
    baton("stop", baton.run)
    assert [row["end_reason"] for row in baton.json("resume", baton.run)["results"]] == ["turn_limit", "time_limit"]


def test_replay_finds_the_first_command_that_differs(baton):
    task = {"files": {"a": "1"}, "setup": "date +%N; echo 2 > b", "verify": "true"}
    baton.evaluate(
        {"same": (task, ["cd /; x=3", "cat workspace/[ab]; echo $x"]), "differs": (task, ["ls", "date +%N"])}
    )
    assert baton.json("replay", baton.run, 0) == {"rollout": "0", "commands": 3, "diverged_at": None}
    result = baton.json("replay", baton.run, 1)
    assert (result["diverged_at"], result["command"]) == (1, "date +%N")
    assert result["recorded"]["output"] == baton.export()[1]["turns"][1]["output"] != result["replayed"]["output"]
    assert 'no rollout "2"' in baton("replay", baton.run, 2, status=2).stderr
    baton.assert_nothing_is_left()


def test_restarts_are_bounded(baton):
    launcher, processes = start_and_reach_sleep(baton, {"a": ({"verify": "true"}, ["sleep 60"])}, seconds="60")
    killed = set()
    while launcher.poll() is None:
        if (pid := baton.processes().get("coordinator")) and pid not in killed:
            killed.add(pid)
            baton.kill(pid)
    status = baton.status()
    assert (launcher.returncode, len(killed), status["state"]) == (1, 11, "failed")
    assert "giving up after 10 restarts" in status["error"]
    baton.assert_nothing_is_left()
