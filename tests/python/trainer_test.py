"""Jobs whose trainer is a Python program."""

import json
import os
import pickle
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import baton as sdk
import numpy as np
import pytest

from tests.jobs import counting
from tests.jobs.command import EXAMPLES
from tests.jobs.process_tree import is_alive, read

TALLY = [sys.executable, str(Path(__file__).with_name("tally.py"))]
COMMAND = f"{shlex.join(TALLY)}; exit $?"  # So the trainer is not the shell itself.
DIE = "os.kill(os.getpid(), signal.SIGKILL)"


@pytest.fixture(autouse=True)
def package_on_path(baton):
    baton.environment |= {"PYTHONPATH": str(EXAMPLES.parent / "python"), "OMP_NUM_THREADS": "1"}


def tally_job(baton, model, *settings, command=COMMAND):
    trainer = f"trainer.command={json.dumps(command)}" if command else "trainer.external=true"
    return counting.training_job(baton, model, trainer, "train.group_size=2", *settings)


def start_by_hand(baton, *arguments, **variables):
    environment = baton.environment | {"BATON_RUN": str(baton.run)} | variables
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    baton.started.append(subprocess.Popen([*TALLY, *arguments], env=environment, **output))
    baton.tree.waited_elsewhere.add(baton.started[-1].pid)
    return baton.started[-1]


def at(baton, moment, action=None):
    """Without an action, the trainer waits there."""
    (baton.fault_points / moment).write_text(action or f"wait_for({moment!r})")


def reach(baton, moment):
    """Returns the pid of the trainer that waits there."""
    path = baton.fault_points / f"{moment}.waiting"
    return int(baton.wait_until(lambda: path.exists() and path.read_text()))


def release(baton, moment):
    (baton.fault_points / f"{moment}.waiting").unlink()


def assert_each_batch_counted_once(baton, rank=0):
    """The last checkpoint's tally must be the record's steps, token for token. Returns it."""
    assert [path.name for path in baton.fault_points.iterdir() if path.suffix != ".waiting"] == []
    rollouts = {rollout["id"]: rollout for rollout in counting.assert_finished_soundly(baton)}
    tally = pickle.loads((baton.run / f"model/tally-{rank}").read_bytes())
    assert [batch.update for batch in tally] == list(range(1, len(tally) + 1))
    steps = [batch for batch in tally if batch.objective == "policy"]
    assert [batch.step for batch in steps] == [line["step"] for line in baton.metrics()]
    given = sorted((sequence.rollout, batch.step) for batch in steps for sequence in batch.sequences)
    assert given == sorted((id, rollout["trained_at_step"]) for id, rollout in rollouts.items())
    for sequence in (sequence for batch in steps for sequence in batch.sequences):
        rollout, size = rollouts[sequence.rollout], len(sequence.tokens)
        assert (sequence.reward, sequence.group) == (rollout["reward"], rollout["group"])
        assert sequence.tokens.tolist() == rollout["tokens"][:size] and not any(rollout["weight_versions"][size:])
        assert sequence.logprobs.tolist() == [value or 0 for value in rollout["logprobs"][:size]]
        assert sequence.weight_versions.tolist() == [value or 0 for value in rollout["weight_versions"][:size]]
        assert sequence.loss_weights.tolist() == (sequence.weight_versions > 0).tolist()
    assert all(path.name.startswith("update-") for path in (baton.run / "checkpoints").iterdir())
    return tally


def test_a_command_that_dies_at_every_stage_counts_each_batch_once(baton, counting_model):
    baton.write_lines("demonstrations.jsonl", counting.demonstrations())
    for moment in ["weights-0", "applied-2", "committed-3", "weights-4", "state-4"]:
        at(baton, moment, DIE)
    at(baton, "applied-5", "sys.exit(0)")
    at(baton, "committed-6", "os.kill(int(os.environ['BATON_TRAINER_PID']), 9); time.sleep(600)")
    at(baton, "over-8", "time.sleep(1)")
    warm_start = "warm_start={path='demonstrations.jsonl', steps=2, batch_size=3}"
    output = baton(*tally_job(baton, counting_model, warm_start, "agent.temperature=0.8")).stderr
    assert output.count("; starting another") == 7 and "the trainer ended before training was over" in output
    assert "--- started" not in output and " nan" not in output
    assert (baton.run / "trainer.log").read_text().endswith("the loop has ended\n")

    tally = assert_each_batch_counted_once(baton)
    assert [batch.objective for batch in tally] == ["supervised"] * 2 + ["policy"] * 6
    assert [batch.first_of_phase for batch in tally] == [True, False, True] + [False] * 5
    assert tally[2].redone and not tally[-1].redone
    assert (tally[0].step, tally[0].temperature, tally[0].sequences[0].rollout) == (0, 1, None)
    for batch in tally[2:]:
        assert (batch.temperature, batch.top_p, batch.learning_rate) == pytest.approx((0.8, 0.9, 1e-4))
        for one in batch.sequences:
            assert one.routing.shape[1:] == (4, 2) and len(one.routing) >= len(one.tokens) - 1
            assert one.routing.max() == 3 and ((one.top_p_sizes > 0) == (one.weight_versions > 0)).all()
            group = [other.reward for other in batch.sequences if other.group == one.group]
            assert np.sign(one.advantage) == np.sign(one.reward - np.mean(group))
    assert [(line["mine/tally"], line["loss"]) for line in baton.metrics()] == [(n, 0.5) for n in range(3, 9)]
    assert all(line["reward_mean"] >= 0 for line in baton.metrics())
    assert {"config.json", "tokenizer.json"} <= {path.name for path in (baton.run / "model").iterdir()}

    baton.run = baton.folder / "branch"
    baton("branch", baton.folder / "run", "--out", baton.run, "--set", "train.steps=7")
    assert [batch.update for batch in pickle.loads((baton.run / "model/tally-0").read_bytes())] == list(range(1, 10))


def test_a_notice_is_a_checkpoint_and_no_process_outlives_the_launcher(baton, counting_model):
    command = f"setsid sleep 600 & {COMMAND}"
    job = tally_job(baton, counting_model, "train.checkpoint_every=0", "worker.grace_seconds=120", command=command)
    at(baton, "applied-2")
    launcher = baton.start(*job)
    reach(baton, "applied-2")
    (helper,) = baton.tree.named("sleep")
    launcher.terminate()
    baton.wait_until(lambda: not is_alive(helper))  # So the trainer has had its SIGTERM too.
    release(baton, "applied-2")
    assert launcher.wait() == 75
    assert [checkpoint["step"] for checkpoint in baton.status()["checkpoints"]] == [2]

    at(baton, "applied-4")
    launcher = baton.start("resume", baton.run, log=baton.folder / "log")
    trainer = reach(baton, "applied-4")
    assert "redoing" not in (baton.folder / "log").read_text()
    assert read(baton.processes()["trainer"], "comm") == "baton-trainer\n"
    (helper,) = baton.tree.named("sleep")
    baton.kill(launcher.pid)
    baton.wait_until(lambda: not is_alive(trainer) and not is_alive(helper))

    (baton.run / "model/tally-0").write_bytes(pickle.dumps([]))
    assert "tally-0 is not as it was written" in baton.json("resume", baton.run)["incidents"][0]
    assert_each_batch_counted_once(baton)


def test_one_started_by_hand_outlasts_a_coordinator_but_yields_to_a_successor(baton, counting_model):
    at(baton, "applied-3")
    at(baton, "state-4")
    first = start_by_hand(baton)
    launcher = baton.start(*tally_job(baton, counting_model, command=None))
    reach(baton, "applied-3")
    assert "trainer" not in baton.processes()
    assert "baton.Trainer" in baton("worker", baton.run, "--roles", "trainer", status=2).stderr
    baton.kill(baton.processes()["coordinator"])
    release(baton, "applied-3")

    assert reach(baton, "state-4") == first.pid
    at(baton, "committed-5")
    second = start_by_hand(baton)
    reach(baton, "committed-5")
    release(baton, "state-4")
    output = first.communicate()[0]
    assert first.returncode == 1 and "joining the next one\nloaded 2\n" in output
    assert "LeaseLost" in output.splitlines()[-1]
    release(baton, "committed-5")
    assert second.communicate()[0].endswith("the loop has ended\n") and launcher.wait() == 0
    assert_each_batch_counted_once(baton)


def test_one_whose_model_is_ahead_of_every_checkpoint_must_start_again(baton, counting_model):
    at(baton, "committed-1")
    trainer = start_by_hand(baton)
    launcher = baton.start(*tally_job(baton, counting_model, "train.steps=2", command=None))
    reach(baton, "committed-1")
    baton.kill(baton.processes()["coordinator"])
    release(baton, "committed-1")
    assert "must start again with a new model" in trainer.communicate()[0] and trainer.returncode == 1
    assert start_by_hand(baton).wait() == 0 and launcher.wait() == 0
    assert_each_batch_counted_once(baton)


@pytest.mark.slow
def test_ranks_get_the_same_batches_and_a_notice_to_any_stops_all(baton, counting_model):
    def start_ranks(name):
        return [start_by_hand(baton, f"file://{baton.folder}/{name}", RANK=rank) for rank in "01"]

    at(baton, "applied-3-rank-1", "os.kill(os.getpid(), signal.SIGTERM)")
    launcher = baton.start(*tally_job(baton, counting_model, "train.steps=4", command=None))
    assert [rank.wait() for rank in start_ranks("first")] == [75, 75]
    assert baton.status()["checkpoints"][-1]["step"] == 3
    assert all("loaded 3\n" in rank.communicate()[0] for rank in start_ranks("second")) and launcher.wait() == 0
    assert_each_batch_counted_once(baton, rank=0)
    assert_each_batch_counted_once(baton, rank=1)


def test_weights_that_change_after_they_are_published_are_never_served(baton, counting_model):
    """The change leaves a valid model, so only the checksum can find it."""
    at(baton, "applied-1")
    launcher = baton.start(*tally_job(baton, counting_model, "train.steps=3"))
    reach(baton, "applied-1")
    worker = baton.processes()["worker"]
    os.kill(worker, signal.SIGSTOP)
    release(baton, "applied-1")
    weights = baton.wait_until(lambda: next(baton.run.glob("checkpoints/weights-000001-*[0-9]/*.safetensors"), None))
    with weights.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(np.float32(0.123).tobytes())
    os.kill(worker, signal.SIGCONT)
    assert launcher.wait() == 0
    assert "model.safetensors is corrupt" in baton.status()["incidents"][0]
    tally = assert_each_batch_counted_once(baton)
    assert all(2 not in sequence.weight_versions for batch in tally for sequence in batch.sequences)


@pytest.mark.parametrize(
    ("moment", "action", "status", "message"),
    [
        ("weights-0", "os.truncate(folder / 'model.safetensors', 999)", 2, "the trainer's weights do not fit"),
        ("weights-0", "(folder / 'model.safetensors').unlink()", 1, "left no .safetensors file"),
        ("applied-1", "trainer.commit({'x' * 201: 1})", 1, "from 1 to 200 bytes"),
        ("applied-1", "trainer.commit()", 1, "commit each one once"),
        ("applied-1", "trainer.commit = lambda *_, **__: None", 1, "update 1 was not committed"),
    ],
)
def test_a_mistake_in_the_trainer_fails_the_job_and_is_named(baton, counting_model, moment, action, status, message):
    at(baton, moment, action)
    result = baton.json(*tally_job(baton, counting_model, "launcher.max_restarts=0"), status=status)
    assert result["state"] == "failed" and message in result["error"]
    baton.assert_nothing_is_left()


def test_a_command_that_is_not_there_can_be_mended_on_resume(baton, counting_model):
    assert "pyhton: not found" in baton(*tally_job(baton, counting_model, command="pyhton x"), status=2).stderr
    assert (
        "cannot change" in baton("resume", baton.run, "--set", "trainer={command='', external=false}", status=2).stderr
    )
    baton("resume", baton.run, *baton.overrides(f"trainer.command={shlex.join(TALLY)}", "train.steps=1"))
    assert_each_batch_counted_once(baton)


def test_there_must_be_a_run_to_join(tmp_path, monkeypatch):
    monkeypatch.delenv("BATON_RUN", raising=False)
    with pytest.raises(sdk.InvalidRequest, match="BATON_RUN"):
        sdk.Trainer()
    with pytest.raises(sdk.Unavailable, match="has not been running"):
        sdk.Trainer(tmp_path / "run", patience=0)
