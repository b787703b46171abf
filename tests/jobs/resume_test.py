"""Jobs that are killed go on from their ledger."""

import collections
import json
import os
import shutil
import signal

import pytest

# Each command adds a line, so one that ran twice or not at all shows in the file.
COMMANDS = ["mkdir d; cd d; word=two; echo one >> log", "echo $word >> log; sleep 3", "echo three >> log; cat log"]
CASES = {"count": ({"verify": "[[ $(<d/log) == $'one\\ntwo\\nthree' ]]"}, COMMANDS)}


def start_and_reach_second_command(baton, cases=CASES):
    launcher = baton.start(*baton.scripted_job(cases))
    baton.wait_until(lambda: any(len(rollout["turns"]) == 2 for rollout in baton.export()))
    return launcher, baton.processes()


def assert_finishes_once(baton, processes):
    assert baton.json("resume", baton.run)["mean_reward"] == 1
    (rollout,) = baton.export()
    assert rollout["turns"][-1]["output"] == "one\ntwo\nthree\n"
    baton.wait_until(lambda: not any(map(baton.is_alive, processes.values())))


@pytest.mark.parametrize("victims", [["launcher"], ["coordinator"], ["sandbox"], ["launcher", "sandbox"]])
def test_sigkill_in_the_middle_of_a_command(baton, victims):
    launcher, processes = start_and_reach_second_command(baton)
    assert "already running" in baton("resume", baton.run, status=2).stderr
    assert baton.export()[0]["state"] == "running"
    baton.kill(*[processes[role] for role in victims])
    assert launcher.wait() != 0
    assert baton.json("status", baton.run)["state"] == ("failed" if victims == ["sandbox"] else "interrupted")
    for name in ["job.toml", "tasks.jsonl", "script.jsonl"]:
        (baton.folder / name).unlink()
    assert_finishes_once(baton, processes)


@pytest.mark.parametrize("notice", [signal.SIGTERM, signal.SIGINT])
def test_a_notice_preempts(baton, notice):
    launcher, processes = start_and_reach_second_command(baton)
    launcher.send_signal(notice)
    assert launcher.wait() == 75
    assert baton.json("status", baton.run)["state"] == "preempted"
    assert baton.is_alive(processes["sandbox"])
    assert_finishes_once(baton, processes)


@pytest.mark.parametrize("node_dies", [False, True])
def test_background_processes_survive_or_the_rollout_is_retried_unscored(baton, node_dies):
    commands = ["sleep 600 & job=$!", "sleep 2", "kill $job && touch done"]
    _, processes = start_and_reach_second_command(baton, {"a": ({"verify": "test -e done"}, commands)})
    baton.kill(processes["launcher"], *[processes["sandbox"]] * node_dies)
    result = baton.json("resume", baton.run)
    assert (result["mean_reward"], result["infra_failures"]) == (1, node_dies)
    failed = [(r["reward"], r["end_reason"], r["drop_reason"]) for r in baton.export() if r["state"] == "failed"]
    assert failed == [(None, "infra_failure", "retried")] * node_dies


def assert_trained_once_and_kept(baton, earlier, steps, batch):
    rollouts = baton.export()
    for before, after in zip(earlier, rollouts, strict=False):
        for field in ["tokens", "logprobs", "weight_versions"]:
            assert after[field][: len(before[field])] == before[field]
    trained = collections.Counter(rollout["trained_at_step"] for rollout in rollouts if not rollout["drop_reason"])
    assert trained == dict.fromkeys(range(1, steps + 1), batch)
    assert [line["step"] for line in baton.metrics()] == list(range(1, steps + 1))


def test_training_survives_sigkill_of_the_worker_and_then_of_everything(baton):
    settings = ["warm_start.steps=60", "train.steps=12", "train.prompts_per_step=4", "train.checkpoint_every=100"]
    baton.start(*baton.quickstart(*settings, "eval.tasks.limit=4", "eval.every=0"))
    baton.wait_until(lambda: len(baton.metrics()) >= 1)
    baton.kill(baton.processes()["worker"])
    baton.wait_until(lambda: len(baton.metrics()) >= 4)
    processes = baton.processes()
    baton.kill(processes["launcher"])
    baton.wait_until(lambda: not baton.is_alive(processes["worker"]) and not baton.is_alive(processes["coordinator"]))
    earlier = baton.export()

    assert "redoing" in baton("resume", baton.run).stderr
    assert_trained_once_and_kept(baton, earlier, steps=12, batch=32)
    assert (baton.run / "model/model.safetensors").exists()


def test_a_run_does_not_go_on_with_another_model(baton):
    model = shutil.copytree(baton.examples.parent / "model/testdata/tiny-v41", baton.folder / "model")
    baton.write_lines("tasks.jsonl", [{"id": "a", "prompt": "Hello", "verify": "sleep 3"}])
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
def test_a_stuck_worker_is_replaced(baton):
    launcher = baton.start(*baton.quickstart("warm_start.steps=100", "train.steps=0", "eval.tasks.limit=1"))
    baton.wait_until(lambda: (log := baton.run / "warm_start.jsonl").exists() and log.stat().st_size)
    os.kill(baton.processes()["worker"], signal.SIGSTOP)
    assert launcher.wait(timeout=300) == 0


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
    assert_trained_once_and_kept(baton, earlier, steps=5, batch=32)
    assert any(line["reward_mean"] > 0 for line in baton.metrics())
    assert max(line["logprob_gap_max"] for line in baton.metrics()) < 1e-3

    AutoTokenizer.from_pretrained(baton.run / "model")
    trained = AutoModelForCausalLM.from_pretrained(baton.run / "model")
    base = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    assert 0 < (trained.lm_head.weight - base.lm_head.weight).abs().max() < 1e-3
