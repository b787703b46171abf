"""The PyTorch loops in examples/external_trainer."""

import json
import os
import sys

import pytest

from tests.jobs.command import EXAMPLES
from tests.jobs.process_tree import read

FSDP = "trainer.command=torchrun --standalone --nproc-per-node 2 external_trainer/train_fsdp.py"


@pytest.fixture(autouse=True)
def python_on_path(baton):
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    baton.environment |= {"PYTHONPATH": str(EXAMPLES.parent / "python"), "OMP_NUM_THREADS": "1", "PATH": path}


def short_job(baton, name, *settings):
    """The reward is a hash of the answer, so even a model that has learned nothing gets advantages."""
    verify = "echo 0.$(cksum <$ANSWER_FILE | cut -c 3) >$REWARD_FILE"
    baton.write_lines("tasks.jsonl", [{"id": n, "prompt": "Sort acorn.txt", "verify": verify} for n in range(4)])
    baton.run = baton.folder / name
    size = [
        "warm_start.steps=2",
        "train.steps=8",
        "train.prompts_per_step=2",
        "train.group_size=4",
        "agent.max_tokens=6",
    ]
    tasks = ["tasks=[{path='tasks.jsonl'}]", "eval.tasks=[]", "agent.temperature=0.7", "train.micro_batch_tokens=40"]
    steady = ["deterministic=true", "worker.threads=1", "train.checkpoint_every=3", "train.warmup_steps=0"]
    job = EXAMPLES / "external_trainer.toml"
    return ["run", job, "--out", baton.run, *baton.overrides(*size, *tasks, *steady, *settings)]


def kill_the_loop(baton, after_steps, script):
    baton.wait_until(lambda: len(baton.metrics()) >= after_steps, seconds=600)
    loops = [
        pid for pid in baton.tree.alive() if any(word.endswith(script) for word in read(pid, "cmdline").split("\0"))
    ]
    baton.kill([pid for pid in loops if read(pid, "comm").strip() not in ("baton", "baton-trainer", "sh")][-1])


def finished_weights(baton):
    from transformers import AutoModelForCausalLM

    assert baton.json("verify", baton.run)["ok"]
    metrics = baton.metrics()
    assert [line["step"] for line in metrics] == list(range(1, 9))
    # Each step moves the weights far more than this, so the sampler had those of the step before.
    assert all(line["logprob_gap_mean"] < 1e-4 and line["grad_norm"] > 0 for line in metrics), json.dumps(metrics)
    baton.assert_nothing_is_left()
    return AutoModelForCausalLM.from_pretrained(baton.run / "model").state_dict()


@pytest.mark.slow
def test_the_example_is_killed_and_reaches_the_weights_of_an_unbroken_run(baton):
    import torch

    baton(*short_job(baton, "unbroken"))
    expected = finished_weights(baton)

    launcher = baton.start(*short_job(baton, "killed"), log=baton.folder / "log")
    kill_the_loop(baton, 1, "train.py")
    baton.wait_until(lambda: len(baton.metrics()) >= 4, seconds=600)
    baton.tree.kill_all()
    assert launcher.wait() == -9 and "starting another" in (baton.folder / "log").read_text()
    baton("resume", baton.run)
    torch.testing.assert_close(finished_weights(baton), expected, rtol=0, atol=0)
    optimizer = torch.load(baton.run / "model/optimizer.pt")
    assert {int(state["step"]) for state in optimizer["state"].values()} == {8}


@pytest.mark.slow
def test_two_fsdp_ranks_take_the_steps_of_one_process_though_one_is_killed(baton):
    import torch

    baton(*short_job(baton, "one"))
    expected, steps = finished_weights(baton), baton.metrics()

    launcher = baton.start(*short_job(baton, "two", FSDP), log=baton.folder / "log")
    kill_the_loop(baton, 4, "train_fsdp.py")
    assert launcher.wait() == 0 and "starting another" in (baton.folder / "log").read_text()
    torch.testing.assert_close(finished_weights(baton), expected, rtol=0, atol=2e-4)  # A fifth of one step.
    assert [line["grad_norm"] for line in baton.metrics()] == pytest.approx([s["grad_norm"] for s in steps], rel=1e-3)


@pytest.mark.slow
def test_the_example_learns(baton):
    result = baton.json("run", EXAMPLES / "external_trainer.toml", "--out", baton.run)
    print([evaluation["reward_mean"] for evaluation in result["evaluations"]])
    assert result["eval_after"] > result["eval_before"] + 0.15
