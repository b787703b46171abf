"""Workers come, go and share the work while a job trains."""

import json
import os
import shutil
import signal

import pytest

from tests.jobs import counting
from tests.jobs.process_tree import is_alive


def assert_samples_agree_with_the_trainer(baton):
    on_policy = [line for line in baton.metrics() if line["staleness_max"] == 0]
    assert on_policy and all(line["logprob_gap_max"] < 1e-3 for line in on_policy)


def test_episodes_go_on_under_new_weights_and_stale_tokens_are_masked(baton, counting_model):
    settings = ["train.max_staleness=1", "train.straggler_share=1", "train.steps=8", "worker.placement=apart"]
    job = counting.training_job(baton, counting_model, *settings, "train.learning_rate=0")
    slow, *_ = counting.tasks(1, seconds=1.5)
    baton.write_lines("slow.jsonl", [slow | {"id": "slow"}])
    baton(*job, *baton.overrides("tasks=[{path='slow.jsonl'}, {path='tasks.jsonl', weight=7}]", "tasks.0.weight=1"))
    rollouts = counting.assert_finished_soundly(baton)
    assert sum(rollout["task"] == "slow" for rollout in rollouts) == len(rollouts) // 8
    assert any(len(set(rollout["weight_versions"])) > 2 for rollout in rollouts)

    # With no restart, version N holds step N - 1.
    for line in baton.metrics():
        batch = [rollout for rollout in rollouts if rollout["trained_at_step"] == line["step"]]
        ages = [[line["step"] - version for version in r["weight_versions"] if version] for r in batch]
        assert [r["masked_tokens"] for r in batch] == [sum(age > 1 for age in row) for row in ages]
        assert line["trained_tokens"] == sum(age <= 1 for row in ages for age in row)
        # The weights never change, so a gap would be a token or a routing row out of place.
        assert line["logprob_gap_max"] < 1e-3
    assert any(rollout["masked_tokens"] for rollout in rollouts)


def test_a_notice_keeps_the_last_step_if_there_is_time_for_a_checkpoint(baton, counting_model):
    job = counting.training_job(baton, counting_model, "train.steps=9", "train.checkpoint_every=0", seconds=0.1)
    launcher = baton.start(*job, "--set", "worker.grace_seconds=0")
    baton.wait_for_steps(1)
    assert baton.json("preempt", baton.run)["checkpoints"] == []
    assert launcher.wait() == 75
    steps = len(baton.metrics())

    launcher = baton.start("resume", baton.run, "--set", "worker.grace_seconds=60")
    baton.wait_for_steps(steps + 2)
    worker = baton.processes()["worker"]
    status = baton.json("preempt", baton.run)
    assert launcher.wait() == 75 and not is_alive(worker)
    assert status["checkpoints"][-1]["step"] == status["step"] < 9
    seen = baton.export()
    assert "redoing" not in baton("resume", baton.run).stderr
    counting.assert_finished_soundly(baton, seen)
    assert_samples_agree_with_the_trainer(baton)


def test_a_job_waits_for_workers_and_refuses_one_that_wakes_after_its_lease(baton, counting_model):
    settings = ["train.steps=12", "train.checkpoint_every=1", "worker.lease_seconds=2"]
    launcher = baton.start(*counting.training_job(baton, counting_model, *settings, seconds=0.05))
    baton.wait_for_steps(1)
    status = baton.json("preempt", baton.run, "--workers")
    assert status["state"] == "running" and "worker" not in [process["role"] for process in status["processes"]]

    sleeper = baton.start("worker", baton.run, "--roles", "inference,trainer")
    baton.wait_for_steps(len(baton.metrics()) + 1)
    sleeper.send_signal(signal.SIGSTOP)
    seen = baton.export()
    successors = [baton.start("worker", baton.run, "--roles", role) for role in ["trainer", "inference", "inference"]]
    baton.wait_for_steps(len(baton.metrics()) + 3)
    sleeper.send_signal(signal.SIGCONT)
    assert sleeper.wait() == 1
    successors[2].terminate()
    assert launcher.wait() == 0
    assert [worker.wait() for worker in successors[:2]] == [0, 0]
    counting.assert_finished_soundly(baton, seen)
    assert_samples_agree_with_the_trainer(baton)
    assert len(list((baton.run / "checkpoints").iterdir())) == 2


def test_the_launcher_replaces_a_stuck_worker_and_a_preempted_one(baton, counting_model):
    launcher = baton.start(*counting.training_job(baton, counting_model, "worker.lease_seconds=2", seconds=0.1))
    for notice in [signal.SIGSTOP, signal.SIGTERM]:
        baton.wait_for_steps(len(baton.metrics()) + 1)
        os.kill(worker := baton.processes()["worker"], notice)
        baton.wait_until(lambda worker=worker: not is_alive(worker))
    assert launcher.wait() == 0
    counting.assert_finished_soundly(baton)


def test_a_job_that_gets_no_worker_preempts_itself(baton, counting_model):
    launcher = baton.start(*counting.training_job(baton, counting_model, "worker.wait_seconds=4", "train.steps=99"))
    baton.wait_until(lambda: baton.processes())
    by_hand = baton.start("worker", baton.run)
    baton.wait_until(lambda: list(baton.run.glob("checkpoints/weights-*")))
    baton("preempt", baton.run, "--workers")
    assert (by_hand.wait(), launcher.wait()) == (75, 75)


def test_a_run_does_not_go_on_with_another_model(baton):
    model = shutil.copytree(baton.examples.parent / "model/testdata/tiny-v41", baton.folder / "model")
    baton.write_lines("tasks.jsonl", [{"id": "a", "prompt": "Hello", "verify": "sleep 2"}])
    (baton.folder / "job.toml").write_text(
        'model.path = "model"\ntasks = [{path = "tasks.jsonl"}]\nagent = {kind = "code", max_tokens = 2}'
    )
    launcher = baton.start("eval", "job.toml", "--out", baton.run)
    baton.wait_until(lambda: any(rollout["turns"] for rollout in baton.export()))
    launcher.terminate()
    assert launcher.wait() == 75

    weights = (model / "model.safetensors").read_bytes()
    header_size = int.from_bytes(weights[:8], "little")
    first_byte = 8 + header_size + json.loads(weights[8 : 8 + header_size])["norm.weight"]["data_offsets"][0]
    changed = weights[:first_byte] + bytes([weights[first_byte] ^ 1]) + weights[first_byte + 1 :]
    (model / "model.safetensors").write_bytes(changed)
    assert "have changed since the run began" in baton("resume", baton.run, status=2).stderr
    (model / "model.safetensors").write_bytes(weights)
    assert baton.json("resume", baton.run)["mean_reward"] == 1


@pytest.mark.slow
def test_a_pretrained_model_trains_on_mbpp_through_a_sigkill(baton, reference_data):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tasks = f"tasks.path={reference_data}/tasks/mbpp.jsonl"
    job = ["run", baton.examples / "mbpp.toml", "--out", baton.run, "--set", tasks, "--set", "train.steps=5"]
    launcher = baton.start(*job)
    baton.wait_until(lambda: len(baton.metrics()) >= 3, seconds=1800)
    baton.wait_until(lambda: any(r["state"] == "running" and any(r["weight_versions"]) for r in baton.export()))
    baton.kill(launcher.pid)
    earlier = baton.export()
    print(baton("resume", baton.run).stderr)
    counting.assert_nothing_was_lost(earlier, baton.export())
    assert baton.json("verify", baton.run)["updates"] == len(baton.metrics()) == 5
    assert any(line["reward_mean"] > 0 for line in baton.metrics())
    assert_samples_agree_with_the_trainer(baton)

    AutoTokenizer.from_pretrained(baton.run / "model")
    trained = AutoModelForCausalLM.from_pretrained(baton.run / "model")
    base = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    assert 0 < (trained.lm_head.weight - base.lm_head.weight).abs().max() < 1e-3
