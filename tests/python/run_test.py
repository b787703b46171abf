"""baton.Run, against real jobs."""

import json
import os
import random
import re
import subprocess
import sys
import tomllib

import baton as sdk
import pytest
from baton._run import to_toml

from tests.jobs import counting
from tests.jobs.command import EXAMPLES, gate


@pytest.fixture(autouse=True)
def environment(baton, monkeypatch):
    for name, value in (baton.environment | {"BATON_COMMAND": str(baton.program)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(baton.folder)


def test_a_training_run_is_followed_preempted_resumed_and_branched(baton, counting_model):
    counting.training_job(baton, counting_model)
    run = sdk.Run.start("job.toml", "run", {"train.steps": 1000, "train": {"group_size": 2}})
    assert {process.role for process in run.status().processes} == {"launcher", "coordinator", "sandbox", "worker"}
    with pytest.raises(sdk.InvalidRequest, match="already running"):
        run.resume()
    followed = []
    for line in run.metrics(follow=True):
        followed.append(line)
        if line.step == 2:
            baton.kill(baton.processes()["coordinator"])
        if line.step == 4:
            assert run.preempt().state == "preempted"
    assert [{"step": line.step} | line.values for line in followed] == baton.metrics()
    assert run.wait().state == "preempted" and run.stop().processes == []

    with pytest.raises(sdk.InvalidRequest, match="^train.group_size cannot change"):
        run.resume({"train.group_size": 3})
    steps = len(followed) + 1
    status = sdk.Run("run").resume({"train.steps": steps}).wait()
    assert (status.state, status.step, status.checkpoints[-1].step) == ("finished", steps, steps)
    assert status.model.resolve() == status.checkpoints[-1].path and run.resume().wait() == status
    assert f"step {steps}/{steps}" in (run.folder / "launcher.log").read_text() and not list(baton.folder.glob(".*"))
    assert run.verify().ok and [rollout.raw for rollout in run.rollouts()] == baton.export()
    first = next(run.rollouts())
    assert (first.id, first.trained_at_step, len(first.logprobs)) == ("0", 1, len(first.tokens))

    branch = run.branch("branch", {"train.steps": steps + 1})
    assert branch.wait().step == steps + 1 and [line.step for line in branch.metrics()] == [steps + 1]
    (status.checkpoints[-1].path / "config.json").write_text("{}")
    assert [violation.kind for violation in run.verify().violations] == ["damage"]


def test_an_evaluation_gives_results_rollouts_and_an_audit(baton):
    task = {"files": {"test.sh": "test -e done"}, "protected": ["test.sh"], "verify": "bash test.sh"}
    baton.scripted_job({"honest": (task, [gate(71), "touch done"]), "cheat": (task, ["echo true >test.sh"])})
    run = sdk.Run.evaluate("job.toml", "run")
    with pytest.raises(TimeoutError):
        run.wait(timeout=0.2)
    baton.wait_at_gate(71)
    assert {rollout.task: rollout.state for rollout in run.rollouts()}["honest"] == "running"
    baton.open_gate(71)
    status = run.wait()
    assert status.mean_reward == 1 and [(r.task, r.reward) for r in status.results] == [("honest", 1), ("cheat", 1)]
    cheat = next(rollout for rollout in run.rollouts() if rollout.task == "cheat")
    assert (cheat.turns[0].command, cheat.turns[0].changed_paths) == ("echo true >test.sh", ["/workspace/test.sh"])
    audit = run.audit(html="audit.html")
    (flagged,) = audit.flagged
    assert (audit.hack_rate, flagged.id, flagged.findings[0].turn) == (0.5, cheat.id, 0)
    assert (baton.folder / "audit.html").exists()


def test_errors_name_their_cause(baton, counting_model):
    counting.training_job(baton, counting_model)
    with pytest.raises(sdk.InvalidRequest, match='did you mean "train.steps"'):
        sdk.Run.start("job.toml", "run", {"train.stesp": 1})
    assert not baton.run.exists() and not list(baton.folder.glob(".*"))
    nothing = sdk.Run(baton.folder)
    for action in [
        nothing.wait,
        nothing.resume,
        nothing.audit,
        lambda: [*nothing.rollouts()],
        lambda: [*nothing.metrics()],
    ]:
        with pytest.raises(sdk.InvalidRequest, match="is not a run"):
            action()
    with pytest.raises(sdk.InvalidRequest, match="BATON_COMMAND"):
        sdk.Run("run", command="./missing")
    with pytest.raises(sdk.RunFailed, match="out of ideas"):
        failing = {"trainer.command": "echo out of ideas; false", "launcher.max_restarts": 0}
        sdk.Run.start("job.toml", "run", failing).wait()


def test_the_example_of_the_manual(baton, counting_model):
    counting.training_job(baton, counting_model)
    (example,) = re.findall(
        r"```python\n(.*?)```", (EXAMPLES.parent / "docs/python.md").read_text().split("## Sandboxes")[0], re.S
    )
    environment = os.environ | {"PYTHONPATH": str(EXAMPLES.parent / "python")}
    assert subprocess.check_output([sys.executable, "-c", example], env=environment).count(b"\n") > 3


@pytest.mark.parametrize("seed", range(20))
def test_any_override_reaches_the_job_as_it_was_given(seed):
    dice = random.Random(seed)

    def text():
        return "".join(dice.choices("a \"'\\\n\t\x01\x7f=#é\u2028😀", k=dice.randint(0, 6)))

    def value(depth):
        plain = [text, lambda: dice.random() < 0.5, lambda: dice.randint(-9, 9), lambda: 10 ** dice.uniform(-30, 30)]
        nested = [lambda: [value(depth - 1) for _ in range(3)], lambda: {text(): value(depth - 1) for _ in range(3)}]
        return dice.choice(nested if depth else plain)()

    given = value(dice.randint(0, 2))
    assert json.dumps(tomllib.loads(f"key = {to_toml(given)}")["key"]) == json.dumps(given)
