"""Training, with the quickstart's model."""

import collections
import contextlib
import subprocess
import time

import pytest

from tests.jobs import counting


def test_the_record_explains_each_step(baton, counting_model):
    size = ["train.steps=3", "train.prompts_per_step=6", "train.group_size=2", "train.refill_groups=2"]
    settings = ["train.kl_weight=0.1", "train.learning_rate=1e-3", "agent.top_p=0.95", "agent.temperature=0.9"]
    evaluation = ["eval.holdout=2", "eval.every=2", "eval.samples=2"]
    output = baton(*counting.training_job(baton, counting_model, *size, *settings, *evaluation))
    assert "\x1b" not in output.stderr and "step 3/3" in output.stderr
    metrics = baton.metrics()
    assert [line["step"] for line in metrics] == [1, 2, 3]
    assert ["eval/pass@2" in line for line in metrics] == [False, True, True]

    rollouts = baton.export()
    for line in metrics:
        sampled = [r for r in rollouts if not r["held_out"] and r["started_after_step"] == line["step"] - 1]
        fates = collections.Counter((r["trained_at_step"], r["drop_reason"]) for r in sampled)
        assert fates == +collections.Counter(
            {(line["step"], None): 12, (None, "no_signal"): 2 * line["groups_replaced"]}
        )
        assert line["reward_mean"] == pytest.approx(sum(r["reward"] for r in sampled) / len(sampled))
        assert line["end_reason/finished"] == sum(r["end_reason"] == "finished" for r in sampled) / len(sampled)
        assert line["logprob_gap_max"] < 1e-3
        assert line["clip_fraction"] == 0
        assert line["entropy"] > 0 and line["time/rollout"] > 0 and line["time/train"] > 0
        assert {"frac_reward_zero_std", "truncated_fraction", "unparsed_call_fraction", "grad_norm"} <= line.keys()
    assert metrics[0]["kl"] == pytest.approx(0, abs=1e-6) and metrics[-1]["kl"] > 0

    for rollout in rollouts:
        assert len(rollout["tokens"]) == len(rollout["logprobs"]) == len(rollout["weight_versions"])
        assert [p is None for p in rollout["logprobs"]] == [v is None for v in rollout["weight_versions"]]

    # A job that samples from the checkpoint records the log-probabilities that the checkpoint gives those tokens.
    again = ["eval", baton.run / "job.toml", "--set", "model.init=pretrained", "--set", f"model.path={baton.run}/model"]
    baton.run = baton.folder / "again"
    baton(*again, "--out", baton.run, "--set", "agent.top_p=1", "--set", "agent.temperature=1")
    rollout = baton.export()[0]
    ids = ",".join(map(str, rollout["tokens"]))
    scored = baton.json("model", "score", baton.folder / "run/model", "--ids", ids, "--kv", "exact")["logprobs"]
    pairs = [(ours, theirs) for ours, theirs in zip(rollout["logprobs"][1:], scored, strict=True) if ours is not None]
    assert pairs and all(ours == pytest.approx(theirs, abs=1e-3) for ours, theirs in pairs)


def test_a_job_whose_tasks_cannot_be_scored_fails_and_says_why(baton):
    baton.write_lines("broken.jsonl", [{"id": "a", "prompt": "Sort", "setup": "echo no disk; false", "verify": "true"}])
    result = baton.json(
        *baton.quickstart(
            "tasks=[{path='broken.jsonl'}]", "warm_start.steps=0", "eval.tasks.limit=1", "train.prompts_per_step=1"
        ),
        status=1,
    )
    assert (result["state"], result["step"]) == ("failed", 0)
    assert "no disk" in result["error"]


def test_reward_rises(baton):
    # The warm start leaves about 0.25, give or take 0.035 on 150 tasks. A goal of 0.5 would be too near to that.
    result = baton.json(*baton.quickstart("eval.stop_at=0.6", "eval.tasks.limit=150"))
    assert result["eval_after"] >= 0.6 > result["eval_before"] + 0.2
    diagnosis = baton.json("diagnose", baton.run)
    assert (diagnosis["trend"], diagnosis["findings"]) == ("improving", [])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_quickstart(baton, seed):
    start = time.monotonic()
    text = baton(*baton.quickstart(f"seed={seed}")).stdout
    result = baton.json("status", baton.run)
    print(seed, result["eval_before"], result["eval_after"], result["step"], f"{time.monotonic() - start:.0f} s")
    assert result["eval_after"] >= max(0.8, result["eval_before"] + 0.35)
    assert all(heading in text for heading in ["Held-out reward", "A solved episode", "What to try next"])


@pytest.mark.slow
def test_the_quickstart_learns_as_well_when_preempted_every_15_seconds(baton):
    start = time.monotonic()
    launcher = baton.start(*baton.quickstart())
    while launcher.poll() != 0:
        with contextlib.suppress(subprocess.TimeoutExpired):
            launcher.wait(timeout=15)
        launcher.terminate()
        assert launcher.wait() in (0, 75)
        if launcher.returncode == 75:
            launcher = baton.start("resume", baton.run)
    result = baton.status()
    preemptions = len(baton.started) - 1
    print(preemptions, result["eval_before"], result["eval_after"], result["step"], f"{time.monotonic() - start:.0f} s")
    assert preemptions >= 3 and result["eval_after"] >= max(0.8, result["eval_before"] + 0.35)
    assert baton.json("verify", baton.run)["ok"]
    assert all(rollout["state"] == "finished" for rollout in baton.export())


@pytest.mark.slow
def test_the_quickstart_learns_nothing_from_shuffled_rewards(baton):
    result = baton.json(*baton.quickstart("train.shuffle_rewards=true", "train.steps=100"))
    print([evaluation["reward_mean"] for evaluation in result["evaluations"]])
    assert result["eval_after"] < result["eval_before"] + 0.1
