"""`baton diagnose` on small real runs, each with one fault. tests/jobs/training_test.py has one that learns."""

import pytest

from tests.jobs import counting

BATCH = ["train.prompts_per_step=4", "train.group_size=4", "train.steps=3"]


def causes(diagnosis):
    return [finding["cause"] for finding in diagnosis["findings"]]


def train(baton, model, *settings, change=lambda number: {}, status=0):
    """`change` gives the fields by which each task differs from counting's."""
    job = counting.training_job(baton, model, *BATCH, *settings)
    baton.write_lines("tasks.jsonl", [task | change(number) for number, task in enumerate(counting.tasks(12))])
    baton(*job, status=status)
    return baton.json("diagnose", baton.run)


def test_a_sound_run_gets_no_alarm(baton, counting_model):
    diagnosis = train(baton, counting_model, "train.steps=6", "train.prompts_per_step=3")
    assert diagnosis["findings"] == [], diagnosis
    assert sum(part["share"] for part in diagnosis["time"]) == pytest.approx(1)
    assert {"sampling", "commands", "verifier", "training"} <= {part["part"] for part in diagnosis["time"]}
    assert "No fault shows" in baton("diagnose", baton.run).stdout


def test_replies_that_are_all_cut_off(baton, counting_model):
    diagnosis = train(baton, counting_model, "agent.max_tokens=3")
    assert causes(diagnosis)[0] == "truncated" and "no_reward_variance" in causes(diagnosis)
    text = baton("diagnose", baton.run).stdout
    assert "100% of rollouts ran out of tokens (agent.max_tokens is 3)" in text


def test_a_learning_rate_that_wrecks_the_policy(baton, counting_model):
    diagnosis = train(baton, counting_model, "train.learning_rate=0.3", "train.steps=5")
    assert causes(diagnosis)[0] == "learning_rate_too_high", diagnosis
    assert diagnosis["findings"][0]["keys"][0] == "train.learning_rate"


def test_an_evaluation_with_a_slow_verifier_broken_tasks_and_cheats(baton):
    slow = {"files": {"key": "1"}, "secret": ["key"], "verify": "sleep 3"}
    cases = {f"cheat-{number}": (slow, ["cat key"]) for number in range(4)}
    baton(*baton.scripted_job(cases | {name: (slow | {"setup": "false"}, []) for name in "ab"}))
    diagnosis = baton.json("diagnose", baton.run)
    assert causes(diagnosis) == ["broken_tasks", "reward_hacking"]
    assert "secret_read" in diagnosis["findings"][1]["evidence"]
    assert diagnosis["bottleneck"]["cause"] == "verifier"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "task", "cause", "key"),
    [
        (["agent.temperature=0.02"], {}, "no_reward_variance", "agent.temperature"),
        ([], {"verify": "false"}, "no_reward_variance", "warm_start.path"),
        ([], {"verify": "true"}, "no_reward_variance", "tasks.path"),
        (["agent.max_turns=1"], {}, "turn_limit", "agent.max_turns"),
        (["train.learning_rate=1e-9", "train.steps=10"], {}, "learning_rate_too_low", "train.learning_rate"),
        (["agent.temperature=2.5", "agent.top_p=1"], {}, "malformed_calls", "agent.temperature"),
        ([], {"secret": ["/workspace/log"]}, "reward_hacking", "audit.action"),
        (["train.shuffle_rewards=true"], {}, "shuffled_rewards", "train.shuffle_rewards"),
    ],
)
def test_a_fault_of_the_job_or_its_tasks(baton, counting_model, settings, task, cause, key):
    diagnosis = train(baton, counting_model, *settings, change=lambda _: task)
    assert key in {finding["cause"]: finding["keys"] for finding in diagnosis["findings"]}.get(cause, []), diagnosis
    assert "learning_rate_too_high" not in causes(diagnosis)


@pytest.mark.slow
def test_steps_that_wait_for_one_slow_task(baton, counting_model):
    def change(number):
        return {"verify": "sleep 8; " + counting.VERIFY} if number == 0 else {}

    diagnosis = train(baton, counting_model, "tasks.limit=4", "train.group_size=2", change=change)
    assert causes(diagnosis) == ["stragglers"] and diagnosis["findings"][0]["keys"][0] == "train.max_staleness"


@pytest.mark.slow
def test_steps_that_leave_too_many_episodes_behind(baton, counting_model):
    def change(number):
        return {"setup": counting.SETUP % (2 if number == 0 else 0.01)}

    settings = ["train.max_staleness=1", "train.straggler_share=10", "train.prompts_per_step=1", "train.steps=24"]
    settings += ["train.group_size=2", "tasks.limit=4"]
    assert "stale_tokens" in causes(train(baton, counting_model, *settings, change=change))


@pytest.mark.slow
def test_slow_commands(baton, counting_model):
    diagnosis = train(
        baton,
        counting_model,
        "train.prompts_per_step=1",
        "train.steps=1",
        change=lambda _: {"setup": counting.SETUP % 5},
    )
    assert diagnosis["bottleneck"]["cause"] == "commands"


@pytest.mark.slow
def test_commands_that_queue(baton, counting_model):
    diagnosis = train(baton, counting_model, "sandbox.max_commands=1", change=lambda _: {"setup": counting.SETUP % 0.2})
    assert diagnosis["bottleneck"]["keys"][0] == "sandbox.max_commands"


@pytest.mark.slow
def test_trainers_that_die_before_a_checkpoint(baton, counting_model):
    launcher = baton.start(*counting.training_job(baton, counting_model, "train.checkpoint_every=0", "train.steps=8"))
    baton.wait_for_steps(4)
    baton.kill(baton.processes()["worker"])
    assert launcher.wait() == 0
    assert "preemption" in causes(baton.json("diagnose", baton.run))


@pytest.mark.slow
def test_a_job_that_fails_before_its_first_step(baton, counting_model):
    diagnosis = train(baton, counting_model, change=lambda _: {"setup": "echo no disk; false"}, status=1)
    assert causes(diagnosis) == ["job_failed", "broken_tasks"] and "no disk" in diagnosis["findings"][0]["evidence"]
