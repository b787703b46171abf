"""SIGKILL of any process at any instant. $BATON_SEED and $BATON_KILLS change the long run."""

import collections
import itertools
import os
import random
import shutil
import statistics
import subprocess
from pathlib import Path

import pytest

from tests.jobs import chaos, counting

ROOT = Path(__file__).resolve().parents[2]
TRAINING_SETTINGS = [
    ["worker.placement=apart", "train.max_staleness=2", "train.straggler_share=1"],
    ["eval.holdout=2", "eval.every=3"],
    ["train.max_staleness=1", "worker.count=2", "train.refill_groups=1", "eval.holdout=2"],
    ["worker.placement=apart", "train.checkpoint_every=4"],
]


def inflict(baton, dice, kills, choices, jobs):
    """Goes through `choices` in shuffled rounds, in as many runs as it takes, until so many kills have landed."""
    monkey = chaos.Chaos(baton, dice)
    faults = []
    for job in jobs:
        if (missing := kills - monkey.kills.total()) <= 0:
            return monkey.kills
        while len(faults) < missing:
            faults[:0] = dice.sample(choices, len(choices))
        del faults[:-missing]
        monkey.run(job, faults)
        shutil.rmtree(baton.run)


def kill_scripted_jobs(baton, dice, kills, choices):
    return inflict(
        baton, dice, kills, choices, itertools.repeat(counting.scripted_job(baton, "rollout.max_in_flight=4"))
    )


def kill_training_jobs(baton, dice, kills, choices, model):
    jobs = (counting.training_job(baton, model, *settings) for settings in itertools.cycle(TRAINING_SETTINGS))
    return inflict(baton, dice, kills, choices, jobs)


def test_kills_of_a_scripted_job(baton):
    points = ["before-commit-result", "after-commit-reply", "node-exec-sent", "node-exec-recorded"]
    kill_scripted_jobs(baton, random.Random(1), 20, chaos.SCRIPTED_VICTIMS + points)


def test_kills_of_a_training_job(baton, counting_model):
    points = ["before-commit-update", "after-commit-sampled", "trainer-step-committed", "trainer-checkpoint-written"]
    kill_training_jobs(baton, random.Random(2), 12, chaos.TRAINING_VICTIMS + points, counting_model)


@pytest.mark.slow
@pytest.mark.parametrize("half", ["scripted", "training"])
def test_a_thousand_kills(baton, counting_model, half):
    dice = random.Random(int(os.environ.get("BATON_SEED", "0")))
    count = int(os.environ.get("BATON_KILLS", "1000")) // 2
    if half == "scripted":
        choices = chaos.SCRIPTED_VICTIMS * 4 + chaos.SCRIPTED_POINTS
        kills = kill_scripted_jobs(baton, dice, count, choices)
    else:
        choices = chaos.TRAINING_VICTIMS * 5 + chaos.TRAINING_POINTS * 2 + chaos.SCRIPTED_POINTS
        kills = kill_training_jobs(baton, dice, count, choices, counting_model)
    print(kills.total(), dict(kills))
    assert count < 500 or set(kills) == set(choices)


@pytest.mark.parametrize("kills", [4, pytest.param(100, marks=pytest.mark.slow)])
def test_kills_neither_skip_prompts_nor_favour_short_episodes(baton, counting_model, kills):
    steps = 4 + kills * 2 // 3
    job = counting.training_job(baton, counting_model, f"train.steps={steps}", "train.learning_rate=0", count=2 * steps)

    def lengths(rollouts):
        assert collections.Counter(r["task"] for r in rollouts) == {f"task-{i}": 4 for i in range(2 * steps)}
        return {(r["task"], r["sample"], r["trained_at_step"]): len(r["tokens"]) for r in rollouts}

    baton(*job)
    unbroken = lengths(baton.export())
    shutil.rmtree(baton.run)
    monkey = chaos.Chaos(baton, random.Random(3))
    broken = lengths(monkey.run(job, ["all", "launcher"] * (kills // 2), most_commits=10))
    assert monkey.kills.total() >= kills
    assert broken == unbroken
    assert statistics.pstdev(unbroken.values()) > 2
    print(monkey.kills.total(), statistics.mean(unbroken.values()), statistics.mean(broken.values()))


# Each is (file, right, wrong).
SABOTAGE = {
    "write-ahead order": (
        "rollout/coordinator/sandbox_link.cc",
        "  loop_.AfterCommit([this, method, request",
        "  std::invoke([this, method, request",
    ),
    "deduplication": (
        "rollout/coordinator/sandbox_link.cc",
        "request.set_call_id(call_id);",
        'request.set_call_id(absl::StrCat(call_id, "-", epoch_));',
    ),
}
SYMPTOMS = {"write-ahead order": "has been acknowledged", "deduplication": r"assert \['\d\\n'|call\\ncall"}


@pytest.mark.parametrize("name", SABOTAGE)
def test_the_sabotage_still_applies(name):
    path, right, _ = SABOTAGE[name]
    assert (ROOT / path).read_text().count(right) == 1


@pytest.fixture(scope="module")
def sabotaged_programs(tmp_path_factory):
    """For each sabotage, the `baton` command of a copy of the checkout that has it."""
    copy = tmp_path_factory.mktemp("sabotaged")
    files = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT)
    subprocess.run(["xargs", "-0", "cp", "--parents", "-t", copy], input=files, cwd=ROOT, check=True)
    script = 'source tools/setup/paths.sh && tools/setup/build && echo "$BATON_BUILD"'
    programs = {}
    for name, (path, right, wrong) in SABOTAGE.items():
        (copy / path).write_text((ROOT / path).read_text().replace(right, wrong))
        build = Path(subprocess.check_output(["bash", "-c", script], cwd=copy, text=True).strip())
        programs[name] = shutil.copytree(build / "bin", build / name) / "baton"
        shutil.copy(ROOT / path, copy / path)
    subprocess.run([copy / "tools/bazel", "clean", "--expunge"], check=True)
    yield programs
    shutil.rmtree(build)


@pytest.mark.slow
@pytest.mark.parametrize("name", SABOTAGE)
def test_the_suite_catches_sabotage(sabotaged_programs, baton, name):
    baton.program = sabotaged_programs[name]
    with pytest.raises(AssertionError, match=SYMPTOMS[name]):
        test_kills_of_a_scripted_job(baton)
