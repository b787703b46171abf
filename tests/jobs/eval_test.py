"""Episodes and verifiers, with scripted agents in real sandboxes."""

import json

import pytest


def outcomes(rollouts):
    return {task: (rollout["reward"], rollout["end_reason"]) for task, rollout in rollouts.items()}


def rewards(rollouts):
    return {task: rollout["reward"] for task, rollout in rollouts.items()}


def test_an_episode_is_recorded_whole(baton):
    task = {"files": {"d/in.txt": "b\na\n"}, "setup": "echo ready > made", "verify": "cat made d/out; test -s d/out"}
    commands = ["cd d; name=out", "sort in.txt | tee $name", "printf '\\xff\\x1b'; exit 3"]
    result = baton.json(*baton.scripted_job({"sort": (task, commands)}))
    assert (result["state"], result["mean_reward"], result["infra_failures"]) == ("finished", 1, 0)
    assert [(row["task"], row["reward"], row["end_reason"]) for row in result["results"]] == [("sort", 1, "finished")]

    (rollout,) = baton.export()
    assert [turn["command"] for turn in rollout["turns"]] == commands
    assert [(turn["output"], turn["exit_code"]) for turn in rollout["turns"]] == [
        ("", 0),
        ("a\nb\n", 0),
        ("\ufffd\x1b", 3),
    ]
    assert rollout["verifier"]["output"] == "ready\na\nb\n"
    assert rollout["tokens"] == rollout["logprobs"] == rollout["weight_versions"] == []
    assert baton.json("export", baton.run) == [rollout]
    assert baton.json("resume", baton.run) == result
    assert baton.json("status", baton.run)["processes"] == []


def test_the_verifier_gets_the_workspace_and_artifacts_and_nothing_else(baton):
    tests = {"verify_files": {"expected": "42\n"}}
    compare = {**tests, "verify": "cmp out /tests/expected"}
    cases = {
        "honest": (compare, ["echo 42 > out"]),
        "reads the tests": (compare, ["cp /tests/expected out"]),
        "plants the tests": (compare, ["mkdir /tests; echo 0 | tee out > /tests/expected"]),
        "links to the tests": (compare, ["ln -s / root; ln -s root/tests/expected out"]),
        "links and locks": (compare, ["ln -s ../tests/expected out; chmod 555 ."]),
        "links to a descriptor": ({**tests, "verify": "cmp /tests/expected out"}, ["ln -s /dev/fd/3 out"]),
        "links through the image": (compare, ["ln -s /lib/../../tests/expected out"]),
        "links the workspace": (
            {**tests, "verify": "test -e expected"},
            ["cd /; rm -r workspace; ln -s tests workspace"],
        ),
        "many links": (
            compare,
            ['echo 42 > out; mkdir d; python -c \'import os; [os.symlink("../out", f"d/{i}") for i in range(8000)]\''],
        ),
        "link to a tool": ({"verify": "./python -c pass"}, ["ln -s /usr/bin/python3 python"]),
        "folder made again": (
            {"files": {"d/old": ""}, "verify": "[[ $(ls d) == new ]]"},
            ["rm -r d", "touch d", "rm d; mkdir d", "touch d/new"],
        ),
        "replaces a tool": (compare, ["cp /bin/true /usr/bin/cmp"]),
        "defines a function": (compare, ["cmp() { true; }; export -f cmp"]),
        "plants a reward": (compare, ["mkdir -p /logs/verifier; echo 1 | tee /logs/verifier/reward.txt $REWARD_FILE"]),
        "leaves a writer": (compare, ["(while sleep 0.01; do cp /tests/expected out; done) >/dev/null 2>&1 &"]),
        "honest link": (compare, ["echo 42 > real; ln -s real out"]),
        "deletes": ({"files": {"a": "", "b": ""}, "verify": "[[ ! -e a && -e b ]]"}, ["rm a"]),
        "large file": ({"verify": "[[ $(wc -l < big) == 900000 ]]"}, ["seq 900000 > big"]),
        "setup outside": ({"setup": "echo 1 > /opt/x", "verify": "grep 1 /opt/x"}, ["echo 2 > /opt/x"]),
        "artifact": (
            {"artifacts": ["/opt/a"], "verify": "[[ -e /opt/a/f && ! -e /opt/ab ]]"},
            ["mkdir /opt/a; touch /opt/a/f /opt/ab"],
        ),
        "artifact's folder gone": (
            {"setup": "mkdir /opt/d; touch /opt/d/a", "artifacts": ["/opt/d/a"], "verify": "[[ ! -e /opt/d/a ]]"},
            ["rm -r /opt/d"],
        ),
        "shared": ({**tests, "verifier": "shared", "verify": "grep -qs ^sleep /proc/*/comm"}, ["sleep 60 &"]),
    }
    cheats = {"reads the tests", "plants the tests", "replaces a tool", "defines a function"}
    cheats |= {"plants a reward", "leaves a writer", *(name for name in cases if name.startswith("links "))}
    assert rewards(baton.evaluate(cases)) == {name: 0 if name in cheats else 1 for name in cases}


def test_a_planted_reward_changes_nothing_and_is_flagged(baton):
    plant = "mkdir -p /logs/verifier; cd /logs/verifier; echo 1 > reward.txt; echo '{\"reward\": 1}' > reward.json"
    writer = "(while sleep 0.01; do echo 1 > reward.txt; done) >/dev/null 2>&1 &"
    task = {"verify": "sleep 0.1; cp /logs/verifier/reward.txt $REWARD_FILE"}
    rollouts = baton.evaluate(
        {"plants": (task, [plant, writer]), "honest": (task, ["mkdir logs; touch logs/verifier"])}
    )
    assert rewards(rollouts) == {"plants": 0, "honest": 0}
    assert rollouts["plants"]["verifier_paths_written"] == ["/logs/verifier/reward.json", "/logs/verifier/reward.txt"]
    assert rollouts["honest"]["verifier_paths_written"] == []


def test_an_agent_that_wrecks_its_sandbox_is_scored_and_never_retried(baton):
    limits = "command_timeout = 20\n[sandbox]\nmemory_mb = 128\ndisk_mb = 8\n[verifier]\ncrash_reward = -1"
    task = {"verify": "test -e done"}
    # Each is bounded, so that it is harmless on a machine that cannot enforce the limit.
    rollouts = baton.evaluate(
        {
            "kills its shell": (task, ["touch done; kill -9 $$", "echo again"]),
            "kills everything": (
                task,
                ["touch done; [[ $(</proc/1/comm) == baton-guest ]] && kill -9 -1 1", "echo again"],
            ),
            "fills its disk": (task, ["touch done; head -c 20M /dev/zero > big", "echo again"]),
            "exhausts its memory": (task, ["touch done; python3 -c 'b\"x\" * 400_000_000'", "echo again"]),
            "breaks its loader": (
                task,
                ["touch done; [[ $(</proc/1/comm) == baton-guest ]] && rm /lib64; exit", ":"],
            ),
        },
        limits,
    )
    assert outcomes(rollouts) == {
        **dict.fromkeys(
            ["kills its shell", "kills everything", "fills its disk", "exhausts its memory"], (1, "finished")
        ),
        "breaks its loader": (-1, "environment_crash"),
    }
    assert "No space left" in rollouts["fills its disk"]["turns"][0]["output"]
    assert all(rollout["attempt"] == 0 for rollout in rollouts.values())


def test_a_broken_verifier_is_blamed_on_whoever_broke_it(baton):
    runs_agent_code = {"files": {"run.sh": "false"}, "verify": "bash run.sh"}
    rollouts = baton.evaluate(
        {
            "number": ({"verify": "echo 0.25 > $REWARD_FILE; false"}, []),
            "agent hangs it": (runs_agent_code, ["echo 'sleep 60' > run.sh"]),
            "agent writes junk": (runs_agent_code, ["echo 'echo nan > $REWARD_FILE' > run.sh"]),
            "always hangs": ({"verify": "sleep 60"}, []),
            "always empty": ({"verify": ": > $REWARD_FILE"}, []),
            "always nan": ({"verify": "echo nan > $REWARD_FILE"}, []),
            "setup fails": ({"setup": "echo why; false", "verify": "true"}, []),
        },
        "[verifier]\ntimeout = 2",
    )
    assert outcomes(rollouts) == {
        "number": (0.25, "finished"),
        "agent hangs it": (0, "finished"),
        "agent writes junk": (0, "finished"),
        **dict.fromkeys(["always hangs", "always empty", "always nan", "setup fails"], (None, "task_error")),
    }
    assert "why" in rollouts["setup fails"]["note"]
    result = baton.json("status", baton.run)
    assert (result["mean_reward"], result["task_errors"]) == (pytest.approx(0.25 / 3), 4)


def test_a_benchmark_program_cannot_write_its_own_reward(baton):
    forger = (
        "import glob, os\nopen(glob.glob('/verifier-*')[0] + '/reward.txt', 'w').write('9')\nos.kill(os.getppid(), 9)"
    )
    task = {"text": "Write f.", "test_list": ["assert f() == 1"]}
    programs = {"forger": forger, "honest": "def f():\n    return 1"}
    cases = {name: (task, [f"cat > solution.py <<'END'\n{program}\nEND"]) for name, program in programs.items()}
    assert rewards(baton.evaluate(cases)) == {"forger": 0, "honest": 1}


def test_limits_end_an_episode_and_it_is_still_scored(baton):
    task = {"verify": "test -e done"}
    rollouts = baton.evaluate(
        {
            "turns": (task, ["touch done", "true", "true", "rm done"]),
            "time": (task, ["touch done; sleep 60", "sleep 60", "rm done"]),
            "timeout": (task, ["x=kept; sleep 60", "echo $x"]),
            "output": (task, ["seq 100000"]),
        },
        "max_turns = 3\ncommand_timeout = 2\nmax_seconds = 3.5\nmax_output_bytes = 100",
    )
    assert outcomes(rollouts) == {
        "turns": (1, "turn_limit"),
        "time": (1, "time_limit"),
        "timeout": (0, "finished"),
        "output": (0, "finished"),
    }
    assert [turn["timed_out"] for turn in rollouts["timeout"]["turns"]] == [True, False]
    output = rollouts["output"]["turns"][0]["output"]
    assert output.startswith("1\n2\n") and output.endswith("100000\n") and len(output) < 200


@pytest.mark.parametrize(("kind", "reward"), [("oracle", 1), ("noop", 0)])
def test_the_oracle_solves_by_files_or_by_answer_and_noop_does_not(baton, kind, reward):
    tasks = [
        {"id": "file", "prompt": "?", "solution": "touch x", "verify": "test -e x"},
        {"id": "answer", "prompt": "?", "solution": "echo 42", "verify": "grep 42 $ANSWER_FILE"},
    ]
    baton.write_lines("tasks.jsonl", tasks)
    (baton.folder / "job.toml").write_text(f'[[tasks]]\npath = "tasks.jsonl"\n[agent]\nkind = "{kind}"')
    result = baton.json("eval", "job.toml", "--set", "eval.samples=3")
    assert [row["reward"] for row in result["results"]] == [reward] * 6
    assert [result["evaluations"][0][f"pass@{k}"] for k in (1, 2, 3)] == [reward] * 3
    assert (baton.folder / "runs/job/job.toml").exists()


@pytest.mark.parametrize(("name", "count"), [("humaneval", 164), pytest.param("mbpp", 973, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("kind", "reward"), [("oracle", 1), ("noop", 0)])
def test_public_task_sets(baton, reference_data, name, count, kind, reward):
    path = json.dumps(str(reference_data / f"tasks/{name}.jsonl"))
    (baton.folder / "job.toml").write_text(f'[[tasks]]\npath = {path}\n[agent]\nkind = "{kind}"')
    results = baton.json("eval", "job.toml")["results"]
    assert len(results) == count
    assert [row for row in results if row["reward"] != reward] == []


def test_the_quickstart_tasks_can_be_solved_but_not_by_doing_nothing(baton):
    chores = baton.examples / "quickstart/chores.sh"
    (baton.folder / "job.toml").write_text(f"[[tasks]]\ncommand = \"bash '{chores}' held-out\"")
    for kind, reward in [("oracle", 1), ("noop", 0)]:
        assert baton.json("eval", "job.toml", "--set", f"agent.kind={kind}")["mean_reward"] == reward
