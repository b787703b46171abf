"""Jobs in which every command adds a line to a file, so that one that ran twice, or not at all, shows in the sandbox.

`wc` is the tiny model's one command. The task's setup replaces it with a script that adds a line and prints the count.
"""

import collections
import json
import random

SETUP = r"""echo setup >> /workspace/log
cat > /usr/local/bin/wc <<'END'
#!/bin/bash
echo call >> /workspace/log
sleep %s
grep -c call /workspace/log
END
chmod +x /usr/local/bin/wc"""
DAEMON = "\nsleep 3600 >/dev/null 2>&1 &"
VERIFY = "cat log; grep -qs ^pear $ANSWER_FILE"
HAS_DAEMON = "grep -qs ^sleep /proc/*/comm || echo the daemon is gone; "
PROMPTS = ["Sort acorn.txt", "Copy amber.txt", "Delete anchor.txt", "Measure apple.txt"]


def tasks(count, seconds=0.01):
    """Every other one has a background process, and is verified in the agent's own live sandbox."""
    for number in range(count):
        task = {"id": f"task-{number}", "prompt": PROMPTS[number % 4], "setup": SETUP % seconds, "verify": VERIFY}
        if number % 2:
            task |= {"setup": task["setup"] + DAEMON, "verify": HAS_DAEMON + VERIFY, "verifier": "shared"}
        yield task


def demonstrations(output_end=""):
    """Two or three calls, then an answer of random length that is right half of the time."""
    dice = random.Random(0)
    call = {"type": "function", "function": {"name": "bash", "arguments": {"command": "wc"}}}
    for _ in range(400):
        messages = [{"role": "user", "content": dice.choice(PROMPTS)}]
        for count in range(1, dice.randint(2, 3) + 1):
            messages += [
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "content": f"{count}{output_end}"},
            ]
        answer = dice.choice(["pear", "fig"]) + " lines" * dice.randint(0, 8)
        yield {"messages": [*messages, {"role": "assistant", "content": answer}]}


def training_job(baton, model, *settings, count=12, seconds=0.01):
    """Returns the arguments that start it."""
    baton.write_lines("tasks.jsonl", tasks(count, seconds))
    (baton.folder / "job.toml").write_text(f"""
        model = {{path = {json.dumps(str(model))}, kv = "exact"}}
        tasks = [{{path = "tasks.jsonl"}}]
        agent = {{declare_tools = false, max_turns = 5, max_tokens = 60, max_context = 256, top_p = 0.9}}
        train = {{steps = 6, prompts_per_step = 2, group_size = 4, learning_rate = 1e-4, checkpoint_every = 2}}
        worker = {{threads = 1}}
    """)
    return ["run", "job.toml", "--out", baton.run, *baton.overrides(*settings)]


def teach(baton, untrained, *settings, output_end=""):
    """Returns the folder of a model of that shape that has learned the episodes."""
    baton.write_lines("demonstrations.jsonl", demonstrations(output_end))
    warm_start = "{path='demonstrations.jsonl', steps=70, batch_size=8, learning_rate=1e-2, schedule='linear'}"
    baton(*training_job(baton, untrained, "model.init=random", "train.steps=0", f"warm_start={warm_start}", *settings))
    return (baton.run / "model").resolve()


def scripted_job(baton, *settings, count=24):
    """The same without a model. The shell's directory and variables matter too, and one file is large."""
    commands = ["mkdir d; cd d; tool=wc; seq 30000 > big", "$tool", "grep -c . big", "$tool", "$tool"]
    return [*baton.scripted_job({task["id"]: (task, commands) for task in tasks(count)}), *baton.overrides(*settings)]


def assert_nothing_was_lost(earlier, later):
    assert len(later) >= len(earlier)
    for before, after in zip(earlier, later, strict=False):
        for field in ["tokens", "logprobs", "weight_versions"]:
            assert after[field][: len(before[field])] == before[field]
        for old, new in zip(before["turns"], after["turns"][: len(before["turns"])], strict=True):
            assert old == new or (old["exit_code"] is None and old["command"] == new["command"])
        for field in ["task", "group", "sample", "reward", "end_reason", "trained_at_step", "drop_reason"]:
            assert before[field] in (None, after[field])


def assert_each_command_took_effect_once(rollout):
    commands = [turn["command"] for turn in rollout["turns"] if turn["command"] is not None]
    outputs = [turn["output"] for turn in rollout["turns"] if turn["command"] in ("wc", "$tool")]
    if rollout["tokens"] and len(outputs) < len(commands):
        return False  # The model made up a command, which may have run `wc` too.
    assert outputs == [f"{count + 1}\n" for count in range(len(outputs))], rollout
    assert rollout["verifier"]["output"] == "setup\n" + "call\n" * len(outputs), rollout
    assert all(turn["exit_code"] in (0, None) for turn in rollout["turns"]), rollout
    return bool(outputs)


def assert_finished_soundly(baton, earlier=(), failures_allowed=False):
    """Checks a finished run against the promises, and returns its rollouts."""
    status = baton.json("status", baton.run)
    assert status["state"] == "finished", status
    assert baton.json("verify", baton.run, status=None)["violations"] == []
    rollouts = baton.export()
    assert_nothing_was_lost(earlier, rollouts)
    failed = [rollout for rollout in rollouts if rollout["state"] != "finished"]
    assert failures_allowed or [rollout["note"] for rollout in failed] == []
    assert all(r["reward"] is None and r["trained_at_step"] is None and r["drop_reason"] for r in failed)
    assert all((rollout["trained_at_step"] is None) != (rollout["drop_reason"] is None) for rollout in rollouts)
    checked = [assert_each_command_took_effect_once(rollout) for rollout in rollouts if rollout not in failed]
    assert sum(checked) >= 0.8 * len(checked)
    if status["kind"] == "train":
        steps = [line["step"] for line in baton.metrics()]
        assert steps == list(range(steps[0], status["step"] + 1)) and (steps[0] == 1 or status["branched_from"])
        batches = collections.Counter(rollout["trained_at_step"] for rollout in rollouts if not rollout["drop_reason"])
        assert sorted(batches) == steps and len(set(batches.values())) == 1
        assert status["checkpoints"][-1]["step"] == status["step"] and any(baton.run.glob("model/*config.json"))
    baton.assert_nothing_is_left()
    return rollouts
