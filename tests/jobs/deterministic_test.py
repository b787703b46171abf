"""With `deterministic = true` the weights are the same bit for bit, however the job is interrupted."""

import contextlib
import json
import os
import random
import shutil

import pytest

from tests.jobs import chaos, counting
from tests.jobs.command import EXAMPLES, Baton

LLAMA = {
    "model_type": "llama",
    "vocab_size": 388,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.1,
    "eos_token_id": 1,
}
# A warm start, a KL term, refills and evaluations. The staleness must be overruled.
JOB = [
    *("deterministic=true", "model.kv=rounded", "train.max_staleness=2", "train.kl_weight=0.1"),
    *("train.refill_groups=1", "train.checkpoint_every=3", "eval.holdout=2"),
    "warm_start={path='demonstrations.jsonl', steps=2, batch_size=4, learning_rate=1e-4}",
]
# Only the interrupted job gets these, so that its engines and its trainer divide their work differently too.
OTHER_MACHINE = ["worker.threads=2", "worker.max_batch_tokens=13", "rollout.max_in_flight=4", "eval.every=5"]
METHODS = {"full": [], "lora": ["train.lora.rank=4", "train.learning_rate=1e-3"]}


@pytest.fixture(scope="module")
def counting_llama(programs, tmp_path_factory):
    untrained = tmp_path_factory.mktemp("untrained")
    shutil.copy(EXAMPLES / "quickstart/model/tokenizer.json", untrained)
    (untrained / "config.json").write_text(json.dumps(LLAMA))
    with contextlib.closing(Baton(programs, tmp_path_factory.mktemp("llama"))) as baton:
        return counting.teach(baton, untrained)


def job(baton, model, steps, *settings):
    baton.write_lines("demonstrations.jsonl", counting.demonstrations())
    return counting.training_job(baton, model, *JOB, f"train.steps={steps}", *settings)


def take_result(baton):
    """Returns what was trained on, and the files of the weights and the optimiser. Deletes the run."""
    fields = ["trained_at_step", "task", "sample", "tokens", "logprobs", "reward"]
    rollouts = [[rollout[field] for field in fields] for rollout in baton.export() if rollout["trained_at_step"]]
    files = {path.name: path.read_bytes() for path in (baton.run / "model").resolve().glob("**/*.safetensors")}
    assert len(files) == 3, "the weights, the optimiser and the KL reference"
    assert any(line["grad_norm"] > 0 and line["reward_std"] > 0 for line in baton.metrics())
    assert not (baton.run / "kv-cache").exists()
    shutil.rmtree(baton.run)
    return sorted(rollouts), files


def assert_kills_change_nothing(baton, model, steps, settings, workers, faults, dice):
    """Returns the kills that landed."""
    baton(*job(baton, model, steps, *settings))
    expected_rollouts, expected_files = take_result(baton)
    monkey = chaos.Chaos(baton, dice)
    monkey.run(job(baton, model, steps, *settings, *OTHER_MACHINE, *workers), faults, most_kills=50)
    rollouts, files = take_result(baton)
    assert rollouts == expected_rollouts
    assert [name for name in files if files[name] != expected_files[name]] == []
    return monkey.kills


@pytest.mark.parametrize(
    ("model", "method"), [("counting_model", "full"), pytest.param("counting_llama", "lora", marks=pytest.mark.slow)]
)
def test_a_few_kills_change_no_bit(baton, request, model, method):
    faults = ["trainer-step-committed", "machine", "worker-tokens-sent", "all"]
    model = request.getfixturevalue(model)
    kills = assert_kills_change_nothing(baton, model, 2, METHODS[method], [], faults, random.Random(0))
    assert kills.total() >= 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "method", "workers"),
    [
        ("counting_model", "full", []),
        ("counting_model", "lora", ["worker.placement=apart"]),
        ("counting_llama", "full", ["worker.placement=apart"]),
        ("counting_llama", "lora", ["worker.count=2"]),
    ],
)
def test_fifty_kills_change_no_bit(baton, request, model, method, workers):
    dice = random.Random(f"{os.environ.get('BATON_SEED', '0')} {model} {method}")
    victims = [one for one in chaos.TRAINING_VICTIMS if one != "trainer" or "worker.placement=apart" in workers]
    faults = dice.choices(victims, k=200)  # Some find nobody to kill.
    kills = assert_kills_change_nothing(
        baton, request.getfixturevalue(model), 28, METHODS[method], workers, faults, dice
    )
    print(kills.total(), dict(kills))
    assert kills.total() == 50


def test_a_branch_that_changes_nothing_repeats_its_parent(baton, counting_model):
    baton(*job(baton, counting_model, 2, "train.checkpoint_every=1"))
    baton("branch", baton.run, "--step", 1, "--out", "branch")
    weights = [(run / "model/model.safetensors").read_bytes() for run in (baton.run, baton.folder / "branch")]
    assert len(set(weights)) == 1
