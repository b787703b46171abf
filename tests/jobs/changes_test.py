"""`resume --set`, `branch` and retention."""

import tomllib

from tests.jobs import counting


def trained(rollouts, step):
    return sorted({rollout["task"] for rollout in rollouts if rollout["trained_at_step"] == step})


def test_resume_changes_resources_and_steps_but_nothing_that_the_record_depends_on(baton, counting_model):
    baton(*counting.training_job(baton, counting_model, "train.steps=2", "eval.holdout=2"))
    seen, status = baton.export(), baton.status()
    for setting, cause in {
        "train.group_size=2": "`baton branch`",
        "train.learning_rate=1": "train.learning_rate cannot change",
        "seed=2": "seed cannot change",
        "agent.temperature=0.5": "agent.temperature cannot change",
        "model.path=other/model": "start a new run",
        "tasks.limit=1": "tasks.0.limit cannot change",
        "tasks.1.path=more.jsonl": "tasks cannot change",
        "tasks.weight=0": "weight 0",
        "sandbox.memory_mb=64": "only be raised",
        "train.steps=1": "less than the 2 steps",
        "train.stepz=3": "did you mean",
    }.items():
        assert cause in baton("resume", baton.run, *baton.overrides("worker.count=2", setting), status=2).stderr
    assert baton.json("resume", baton.run, "--set", "train.group_size=4")["step"] == 2
    assert baton.status() == status

    settings = ["train.steps=4", "worker.placement=apart", "rollout.max_in_flight=4", "sandbox.memory_mb=4096"]
    result = baton.json("resume", baton.run, *baton.overrides(*settings))
    assert result["adjustments"] == [{"step": 2, "set": setting} for setting in settings]
    assert [evaluation["step"] for evaluation in result["evaluations"]] == [0, 2, 4]
    assert ["eval/reward_mean" in line for line in baton.metrics()] == [False, True, False, True]
    assert tomllib.loads((baton.run / "job.toml").read_text())["train"]["steps"] == 4
    counting.assert_finished_soundly(baton, seen)


def test_a_job_that_is_cut_short_drops_its_open_rollouts_and_returns_their_tasks(baton, counting_model):
    settings = ["train.steps=99", "train.max_staleness=2", "train.checkpoint_every=0", "worker.grace_seconds=0"]
    baton.start(*counting.training_job(baton, counting_model, *settings, count=200, seconds=0.1))
    baton.wait_for_steps(1)
    step = baton.json("preempt", baton.run)["step"]
    baton("resume", baton.run, "--set", f"train.steps={step}")
    rollouts = counting.assert_finished_soundly(baton, failures_allowed=True)
    dropped = [rollout for rollout in rollouts if rollout["drop_reason"]]
    assert {rollout["drop_reason"] for rollout in dropped} == {"job_finished"}
    assert "cancelled" in {rollout["end_reason"] for rollout in dropped}

    baton("resume", baton.run, "--set", f"train.steps={step + 1}")
    rollouts = counting.assert_finished_soundly(baton, rollouts, failures_allowed=True)
    assert set(trained(rollouts, step + 1)) <= {rollout["task"] for rollout in dropped}


def test_a_branch_goes_on_from_a_kept_checkpoint(baton, counting_model):
    settings = ["train.schedule=linear", "eval.holdout=2", "retention.snapshot_steps=2"]
    job = counting.training_job(baton, counting_model, *settings)
    big_file = "\nhead -c 300000 /dev/urandom > /opt/big"
    baton.write_lines("tasks.jsonl", [task | {"setup": task["setup"] + big_file} for task in counting.tasks(12)])
    baton(*job)
    parent, parent_metrics, parent_rollouts = baton.run, baton.metrics(), counting.assert_finished_soundly(baton)
    assert [checkpoint["step"] for checkpoint in baton.status()["checkpoints"]] == [4, 6]
    assert len(list((parent / "checkpoints").iterdir())) == 2
    # A setup with a daemon runs for each rollout, and any other for each group.
    recent = [rollout for rollout in parent_rollouts if rollout["started_after_step"] >= 4]
    setups = {(rollout["group"], rollout["sample"] if rollout["shared_verifier"] else 0) for rollout in recent}
    assert len(list((parent / "blobs").glob("*/*"))) == len(setups)

    baton.run = baton.folder / "branch"
    branch = ["branch", parent, "--out", baton.run]
    assert "only at 4, 6" in baton(*branch, "--step", 2, status=2).stderr
    assert "train.steps=N" in baton(*branch, status=2).stderr
    assert "train.lora.rank cannot" in baton(*branch, "--step", 4, "--set", "train.lora.rank=2", status=2).stderr
    result = baton.json(*branch, "--step", 4, "--set", "train.group_size=2")
    assert [evaluation["step"] for evaluation in result["evaluations"]] == [4, 6]
    rollouts = counting.assert_finished_soundly(baton)
    assert [trained(rollouts, step) for step in (5, 6)] == [trained(parent_rollouts, step) for step in (5, 6)]
    assert [line["learning_rate"] for line in baton.metrics()] == [line["learning_rate"] for line in parent_metrics[4:]]
    assert baton.json("verify", parent)["ok"]
