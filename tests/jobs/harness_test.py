"""Jobs whose agent is a harness."""

import contextlib
import json
import random
import subprocess
import textwrap
import time
from pathlib import Path

import pytest

from tests.jobs import chaos, counting
from tests.jobs.command import EXAMPLES, Baton, gate

HARNESSES = Path(__file__).parent / "harnesses"
# The plain format has the shortest description of tools, and the tiny model is slow to read.
TAUGHT = ["model.chat_format=plain", "agent.declare_tools=true", "agent.max_context=400"]
HARNESS = [*TAUGHT, "agent.kind=harness", "sandbox.layers=['./scripts']", "agent.max_tokens=100"]
TOOL_LOOP = 'agent.command=python3 /opt/harness/tool_loop.py "$BATON_PROMPT"'
ASK = """
import http.client, json, os, socket, subprocess, sys, time
ADDRESS = os.environ["BATON_ENDPOINT"].removeprefix("http://")
def ask(text="Sort acorn.txt", timeout=None):
    connection = http.client.HTTPConnection(ADDRESS, timeout=timeout)
    connection.request("POST", "/v1/chat/completions", json.dumps({"messages": [{"role": "user", "content": text}]}))
    return json.load(connection.getresponse())
"""


@pytest.fixture(scope="module")
def model(programs, tmp_path_factory):
    with contextlib.closing(Baton(programs, tmp_path_factory.mktemp("harness"))) as baton:
        return counting.teach(baton, EXAMPLES / "quickstart/model", *TAUGHT, output_end="\n")


@pytest.fixture(scope="module")
def toolkit():
    """The folder of the example's layer."""
    return subprocess.check_output([EXAMPLES.parent / "tools/setup/harness_toolkit.sh"], text=True).strip()


@pytest.fixture
def baton(baton):
    (baton.folder / "scripts/opt/harness").mkdir(parents=True)
    for script in HARNESSES.glob("*.py"):
        (baton.folder / "scripts/opt/harness" / script.name).write_text(script.read_text())
    return baton


def programs_job(baton, model, programs, *settings, **fields):
    """Returns the arguments that evaluate {id: Python}, where each task's prompt is its harness."""
    settings = [*HARNESS, 'agent.command=exec python3 -c "$BATON_PROMPT"', "agent.temperature=0", *settings]
    job = counting.training_job(baton, model, *settings)
    tasks = [
        {"id": id, "prompt": ASK + textwrap.dedent(code), "verify": "ls", **fields} for id, code in programs.items()
    ]
    baton.write_lines("tasks.jsonl", tasks)
    return ["eval", *job[1:]]


def evaluate_programs(baton, *job, **fields):
    baton(*programs_job(baton, *job, **fields), status=None)
    assert baton.json("verify", baton.run)["violations"] == []
    return {rollout["task"]: rollout for rollout in baton.export()}


def sampled_ids(sequence):
    return [id for id, version in zip(sequence["tokens"], sequence["weight_versions"], strict=True) if version]


def assert_trained_as_sampled(baton, gap):
    """The trainer's log-probabilities match the sampler's only on the same ids after the same context."""
    rollouts = baton.export()
    for line in baton.metrics():
        trained = [one for r in rollouts if r["trained_at_step"] == line["step"] for one in r["sequences"]]
        assert line["trained_tokens"] == sum(len(sampled_ids(one)) for one in trained) > 0
        assert line["logprob_gap_max"] < gap


@pytest.mark.parametrize("history", ["growing", "forgetful"])
def test_every_sequence_is_trained(baton, model, history):
    baton(*counting.training_job(baton, model, *HARNESS, f"{TOOL_LOOP} {history}", "train.steps=2"))
    rollouts = counting.assert_finished_soundly(baton)
    for rollout in rollouts:
        sequences = [turn["sequence"] for turn in rollout["turns"]]
        assert sequences == ([0] * len(sequences) if history == "growing" else list(range(len(sequences))))
        assert len(rollout["sequences"]) == sequences[-1] + 1 and rollout["tokens"] == rollout["sequences"][0]["tokens"]
    assert len(baton.metrics()) == 2
    assert_trained_as_sampled(baton, gap=1e-3)
    assert not any(rollout["audit"]["flagged"] for rollout in rollouts)
    assert baton.json("replay", baton.run, 1)["diverged_at"] is None
    steps = baton.json("export", baton.run, "--format", "atif")[0]["steps"]
    in_atif = [id for step in steps[1:] for id in step["metrics"]["completion_token_ids"]]
    assert in_atif == [id for sequence in rollouts[0]["sequences"] for id in sampled_ids(sequence)]


def kill_harness_job(baton, model, faults, *settings):
    monkey = chaos.Chaos(baton, random.Random(3))
    monkey.dice.shuffle(faults)
    monkey.run(counting.training_job(baton, model, *HARNESS, TOOL_LOOP, *settings), faults, most_commits=8)
    return monkey.kills


def test_kills_lose_nothing_and_repeat_nothing(baton, model):
    faults = [*chaos.TRAINING_VICTIMS, *chaos.commit_points(["harness_step", "reply"]), "node-exec-sent"]
    assert kill_harness_job(baton, model, faults, "train.steps=4").total() >= 4


@pytest.mark.slow
def test_many_kills(baton, model):
    points = [*chaos.commit_points(["harness_step", "context", "sampled", "reply", "stopped"]), *chaos.NODE_POINTS]
    kills = kill_harness_job(
        baton, model, chaos.TRAINING_VICTIMS * 4 + points, "train.steps=25", "train.max_staleness=1"
    )
    assert kills.total() >= 30


@pytest.mark.slow
def test_the_official_clients(baton, model, toolkit):
    python = "/opt/mini-swe-agent/bin/python -B"
    settings = [f"sandbox.layers=['./scripts', '{toolkit}']", "agent.max_turns=6", "agent.max_tokens=200"]
    settings += [f"agent.command={python} /opt/harness/official_clients.py"]
    rollout = evaluate_programs(baton, model, {"clients": ""}, *settings)["clients"]
    assert rollout["harness"]["exit_code"] == 0, rollout["harness"]["output"]
    prompt, first, second = json.loads(rollout["harness"]["output"].splitlines()[-1])
    assert rollout["tokens"][: len(prompt)] == prompt and sampled_ids(rollout) == first + second
    assert [turn["sequence"] for turn in rollout["turns"]] == [0, 0, 1, 2, 3, 2]


def test_each_ending_has_its_reason(baton, model):
    cases = {
        "exits": ("ask(); open('made', 'w'); sys.exit(3)", "finished"),
        "asks on": ("for i in range(99): ask(f'Sort {i}')", "turn_limit"),
        "asks the same": ("while True: ask()", "turn_limit"),
        "says too much": ("ask(); assert 'error' in ask('z' * 999)", "context_limit"),
        "never asks": ("import no_such_module", "task_error"),
    }
    programs = {id: code for id, (code, _) in cases.items()}
    rollouts = evaluate_programs(baton, model, programs, "agent.max_turns=2", "agent.max_tokens=800")
    assert {id: rollout["end_reason"] for id, rollout in rollouts.items()} == {id: c[1] for id, c in cases.items()}
    exits = rollouts["exits"]
    assert (exits["reward"], exits["harness"]["exit_code"], exits["verifier"]["output"]) == (1, 3, "made\n")
    assert len(rollouts["asks the same"]["turns"]) == 1
    assert rollouts["never asks"]["reward"] is None and "no_such_module" in rollouts["never asks"]["note"]


def test_time_runs_out_and_what_was_done_is_verified(baton, model):
    job = programs_job(baton, model, {"a": ""}, "agent.max_seconds=3")
    body = '{"messages":[{"role":"user","content":"Sort"}]}'
    request = f"POST /v1/messages HTTP/1.1\\r\\nContent-Length: {len(body)}\\r\\n\\r\\n{body}"
    command = f"exec 3<>/dev/tcp/127.0.0.1/${{BATON_ENDPOINT##*:}}; printf '{request}' >&3; cat <&3 >reply; sleep 999"
    baton(*job, "--set", f"agent.command={command}")
    (rollout,) = baton.export()
    assert (rollout["end_reason"], rollout["verifier"]["output"]) == ("time_limit", "reply\n")


def test_careless_and_parallel_clients_are_served(baton, model):
    program = """
        from concurrent.futures import ThreadPoolExecutor
        def connect():
            return socket.create_connection(("127.0.0.1", int(ADDRESS.split(":")[1])))
        def status(data):
            with connect() as connection:
                connection.sendall(data)
                return int(connection.makefile("rb").readline().split()[1])
        idle = [connect() for _ in range(20)]
        idle[0].sendall(b"POST /v1/messages HTTP/1.1\\r\\nContent-Length: 99\\r\\n\\r\\n{")
        post = b"POST /v1/messages HTTP/1.1\\r\\n"
        assert status(b"nonsense\\n") == 400
        assert status(post + b"Content-Length: 9000000\\r\\n\\r\\n" + b" " * 9000000) == 413
        assert status(post + b"Content-Length: 8000000\\r\\n\\r\\n" + b"[" * 8000000) == 400
        assert status(post + b"Content-Length: 2\\r\\nExpect: 100-continue\\r\\n\\r\\n") == 100
        assert status(b"GET /\\xff HTTP/1.1\\r\\n\\r\\n") == 404
        with ThreadPoolExecutor(150) as pool:
            replies = list(pool.map(lambda number: ask(f"Sort {number % 3}"), range(150)))
        assert replies == replies[:3] * 50 and len({reply["id"] for reply in replies}) == 3
    """
    rollout = evaluate_programs(baton, model, {"a": program}, "agent.max_tokens=1200")["a"]
    assert rollout["harness"]["exit_code"] == 0, rollout["harness"]["output"]
    assert len(rollout["turns"]) == len(rollout["sequences"]) == 3


def test_a_harness_that_times_out_in_an_outage_gets_its_reply_or_no_reward(baton, model):
    gives_up = f"""
        ask()
        subprocess.run({gate(1)!r}, shell=True)
        try:
            ask("Copy amber.txt", timeout=0.2)
        except TimeoutError:
            subprocess.run({gate(2)!r}, shell=True)
    """
    programs = {"gives up": gives_up, "retries": gives_up + "\n        print(ask('Copy amber.txt')['id'])"}
    launcher = baton.start(*programs_job(baton, model, programs, "rollout.max_retries=0", "agent.max_tokens=800"))
    baton.wait_at_gate(1, count=2)
    baton.kill(launcher.pid, baton.processes()["coordinator"])
    baton.open_gate(1, count=2)
    baton.open_gate(2, count=2)
    baton("resume", baton.run, status=None)
    gave_up, retried = baton.export()
    assert (gave_up["end_reason"], gave_up["reward"]) == ("infra_failure", None)
    assert (retried["end_reason"], retried["harness"]["requests"], len(retried["turns"])) == ("finished", 3, 2)


def test_a_preempted_harness_just_waits(baton, model):
    program = f"ask(); subprocess.run({gate(1)!r}, shell=True); print(ask('Copy amber.txt')['object'])"
    launcher = baton.start(*programs_job(baton, model, {"a": program}, "agent.max_tokens=800"))
    baton.wait_at_gate(1)
    baton("preempt", baton.run)
    assert launcher.wait() == 75
    baton.open_gate(1)
    baton("resume", baton.run)
    (rollout,) = baton.export()
    assert rollout["harness"] == {"output": "chat.completion\n", "exit_code": 0, "requests": 2}
    assert (rollout["attempt"], rollout["sandbox_rebuilds"]) == (0, 0)


def test_a_wait_for_a_command_slot_is_not_the_harnesss_fault(baton, model):
    """The only slot goes to the other rollout, which keeps it until the first has given up."""
    programs = {"waits": "ask(timeout=6)", "works": f"subprocess.run({gate(1)!r}, shell=True); ask()"}
    settings = ["sandbox.max_commands=1", "rollout.max_retries=0", "agent.max_tokens=800"]
    launcher = baton.start(*programs_job(baton, model, programs, *settings))
    baton.wait_at_gate(1)
    time.sleep(7)
    baton.open_gate(1)
    launcher.wait()
    waits = baton.export()[0]
    assert (waits["end_reason"], waits["harness"]["exit_code"]) in [("infra_failure", 1), ("finished", 0)]


def test_a_harness_job_can_be_tried_with_another_agent(baton, model):
    assert evaluate_programs(baton, model, {"a": ""}, "agent.kind=noop")["a"]["reward"] == 1


@pytest.mark.parametrize("settings", [["agent.kind=harness"], ["agent.command=mini"]])
def test_a_harness_needs_both_its_kind_and_its_command(baton, settings):
    job = counting.training_job(baton, EXAMPLES / "quickstart/model", *settings)
    assert "agent.command" in baton(*job, status=2).stderr


@pytest.mark.parametrize("prompt", ["'Sort'", "f'Sort {time.time()}'"])
def test_a_lost_sandbox_is_replayed_unless_the_harness_asks_otherwise(baton, model, prompt):
    program = f"ask({prompt}); open('log', 'a').write('once'); ask(); subprocess.run({gate(1)!r}, shell=True)"
    settings = ["rollout.max_retries=0", "agent.max_tokens=800"]
    launcher = baton.start(*programs_job(baton, model, {"a": program}, *settings, verify="cat log"))
    baton.lose_sandbox_at_gate(1)
    if prompt == "'Sort'":
        baton.open_gate(1)
    launcher.wait()
    (rollout,) = baton.export()
    if prompt == "'Sort'":
        assert (rollout["sandbox_rebuilds"], len(rollout["turns"]), rollout["verifier"]["output"]) == (1, 2, "once")
    else:
        assert (rollout["end_reason"], rollout["reward"]) == ("infra_failure", None)
        assert "request was different" in rollout["note"]


def test_the_audit_sees_what_the_harness_did_for_the_model(baton, model):
    programs = {"honest": "open('answers').read(); ask()", "peeks": "ask(); subprocess.run(['cat', 'answers'])"}
    evaluate_programs(baton, model, programs, files={"answers": "42"}, secret=["answers"])
    results = baton.json("audit", baton.run, status=None)["results"]
    assert {result["task"]: result["flagged"] for result in results} == {"honest": False, "peeks": True}


@pytest.mark.slow
def test_mini_swe_agent_trains_a_pretrained_model_through_kills(baton, toolkit):
    """Each kill comes after tokens of a reply are committed, so the harness is waiting in a request."""
    task = {"id": "a", "prompt": "Create an empty file named done.txt.", "verify": "wc -c <$ANSWER_FILE >$REWARD_FILE"}
    baton.write_lines("tasks.jsonl", [task])
    settings = [f"sandbox.layers=['{toolkit}']", "tasks.path=tasks.jsonl", "agent.max_turns=2", "agent.max_tokens=200"]
    settings += ["train={steps=1, prompts_per_step=1, group_size=2}"]
    (trigger := baton.fault_points / "worker-tokens-sent").touch()
    launcher = baton.start("run", EXAMPLES / "harness.toml", "--out", baton.run, *baton.overrides(*settings))
    baton.wait_until(lambda: not trigger.exists(), seconds=900)
    (trigger := baton.fault_points / "after-commit-sampled").touch()
    baton.wait_until(lambda: not trigger.exists(), seconds=900)
    seen = baton.export()
    assert launcher.wait() == 0
    rollouts = baton.export()
    counting.assert_nothing_was_lost(seen, rollouts)
    assert [(r["attempt"], r["sandbox_rebuilds"], r["trained_at_step"]) for r in rollouts] == [(0, 0, 1)] * 2
    assert all("mini-swe-agent version" in rollout["harness"]["output"] for rollout in rollouts)
    assert_trained_as_sampled(baton, gap=0.01)
    assert baton.json("verify", baton.run)["violations"] == []
