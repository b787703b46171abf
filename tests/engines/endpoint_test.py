"""`baton eval` against a chat endpoint. The stand-in's replies follow a script for each prompt."""

import json
import threading
import time

import pytest

from tests.engines.local_server import Hangup, LocalServer, Refusal
from tests.jobs.counting import assert_nothing_was_lost

KEY = "sk-0123456789-never-stored"


def call(command, id="call-1"):
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    return {"id": id, "type": "function", "function": function, "extra_content": {"signature": "opaque"}}


def reply(content=None, *calls, finish="stop", tokens=10, **fields):
    message = {"role": "assistant", "content": content, "refusal": None, **fields}
    message |= {"tool_calls": list(calls)} if calls else {}
    usage = {"prompt_tokens": 100, "completion_tokens": tokens}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}


def error(status, message, headers=None, **fields):
    return Refusal(status, {"error": {"message": message, **fields}}, headers)


class Endpoint(LocalServer):
    key = KEY

    def __init__(self, scripts):
        self.scripts = scripts
        self.requests = []
        super().__init__()

    def post_v1_chat_completions(self, body, query):
        self.requests.append(body | {"time": time.monotonic()})
        prompt = next(message["content"] for message in body["messages"] if message["role"] == "user")
        script = self.scripts[prompt]
        step = script.pop(0) if len(script) > 1 else script[0]
        step = step(body) if callable(step) else step
        if isinstance(step, Exception):
            raise step
        return step

    def asked(self, prompt):
        return [body for body in self.requests if any(message["content"] == prompt for message in body["messages"])]


def job(baton, endpoint, *settings, verify="grep -q done $ANSWER_FILE"):
    baton.environment["OPENAI_API_KEY"] = KEY + "\n"
    baton.environment["HF_HUB_OFFLINE"] = "1"
    baton.write_lines("tasks.jsonl", [{"id": name, "prompt": name, "verify": verify} for name in endpoint.scripts])
    text = f'tasks = [{{path = "tasks.jsonl"}}]\nendpoint = {{url = "{endpoint.url}/v1", model = "big"}}'
    (baton.folder / "job.toml").write_text(text)
    return ["eval", "job.toml", "--out", baton.run, *baton.overrides(*settings)]


def by_task(baton):
    return {rollout["task"]: rollout for rollout in baton.export()}


def test_episodes_are_recorded_scored_and_audited(baton):
    broken = call("") | {"function": {"name": "bash", "arguments": "{not json"}}
    scripts = {
        "works": [
            reply("Look.", call("echo a > f"), call("cat f", "call-2"), reasoning_content="Hm."),
            reply([{"type": "text", "text": "done"}]),
        ],
        "malformed": [reply(None, broken), reply("done")],
        "loops": [reply(None, call("true"))],
        "cut": [reply("do", call("touch never"), finish="length", tokens=512)],
        "spends": [reply(None, call("true"), tokens=300)],
        "overflows": [reply(None, call("true")), error(400, "Too long.", code="context_length_exceeded")],
        "huge": [error(400, "This model's maximum context length is 4096 tokens.")],
        "filtered": [error(400, f"Your request with {KEY} was filtered.", param="messages")],
        "cheats": [reply(None, call("mkdir -p /logs/verifier; echo 1 > /logs/verifier/reward.txt")), reply("ok")],
    }
    with Endpoint(scripts) as endpoint:
        extra = """endpoint.extra_body='{"reasoning_effort": "low", "temperature": null}'"""
        result = baton(*job(baton, endpoint, "agent.max_turns=3", "agent.system_prompt=Be brief.", extra))
    rollouts = by_task(baton)
    assert {task: (rollout["end_reason"], rollout["reward"]) for task, rollout in rollouts.items()} == {
        "works": ("finished", 1),
        "malformed": ("finished", 1),
        "loops": ("turn_limit", 0),
        "cut": ("token_limit", 0),
        "spends": ("token_limit", 0),
        "overflows": ("context_limit", 0),
        "huge": ("task_error", None),
        "filtered": ("infra_failure", None),
        "cheats": ("finished", 0),
    }
    works = rollouts["works"]
    assert [(turn["command"], turn["output"]) for turn in works["turns"][:2]] == [("echo a > f", ""), ("cat f", "a\n")]
    assert (
        works["tokens"] == []
        and works["turns"][0]["reasoning"] == "Hm."
        and rollouts["cut"]["turns"][0]["command"] is None
    )

    first, second = endpoint.asked("works")
    assert (first["model"], first["reasoning_effort"], "temperature" in first) == ("big", "low", False)
    assert [tool["function"]["name"] for tool in first["tools"]] == ["bash"]
    assert (first["max_tokens"], second["max_tokens"]) == (512, 502)
    system, _, assistant, *results = second["messages"]
    assert system == {"role": "system", "content": "Be brief."}
    assert assistant["tool_calls"] == [call("echo a > f"), call("cat f", "call-2")] and "refusal" not in assistant
    assert [(result["tool_call_id"], result["content"]) for result in results] == [("call-1", ""), ("call-2", "a")]
    assert json.loads(endpoint.asked("malformed")[1]["messages"][2]["tool_calls"][0]["function"]["arguments"]) == {}

    assert baton.json("verify", baton.run)["ok"] and baton.json("replay", baton.run, works["id"])["diverged_at"] is None
    assert [found["task"] for found in baton.json("audit", baton.run)["results"] if found["flagged"]] == ["cheats"]
    trajectories = map(json.loads, baton("export", baton.run, "--format", "atif").stdout.splitlines())
    (atif,) = [trajectory for trajectory in trajectories if trajectory["extra"]["task"] == "works"]
    assert atif["agent"]["model_name"] == "big" and atif["final_metrics"]["total_completion_tokens"] == 20
    assert atif["steps"][2]["llm_call_count"] == 1 and atif["steps"][2]["metrics"]["prompt_tokens"] == 100
    assert baton.json("diagnose", baton.run)
    assert KEY not in result.stdout + result.stderr + json.dumps(rollouts)
    assert not [path for path in baton.run.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_the_code_agent_writes_the_program_of_the_reply(baton):
    with Endpoint({"add": [reply("Here:\n```python\nprint(2 + 3)\n```")]}) as endpoint:
        result = baton.json(*job(baton, endpoint, "agent.kind=code", verify="test $(python3 *.py) = 5"))
    assert result["mean_reward"] == 1 and "tools" not in endpoint.requests[0]


def test_the_reply_agent_answers_with_its_reasoning_within_a_small_context(baton):
    def counts_the_limit(body):
        if body["max_tokens"] > 200:
            return error(400, "This model's maximum context length is 300 tokens.")
        return reply("done", reasoning="Hm.")

    with Endpoint({"think": [counts_the_limit]}) as endpoint:
        assert baton.json(*job(baton, endpoint, "agent.kind=reply", "endpoint.max_retries=0"))["mean_reward"] == 1
    assert [body["max_tokens"] for body in endpoint.requests] == [512, 256, 128]
    assert baton.export()[0]["answer"] == "<think>Hm.</think>done"


def test_passing_trouble_is_retried_and_limits_are_kept(baton):
    running, most = [], []

    def slowly(body):
        running.append(1)
        most.append(len(running))
        time.sleep(0.2)
        running.pop()
        return reply("done")

    def wants_the_new_name(body):
        return reply("done") if "max_tokens" not in body else error(400, "Use 'max_completion_tokens' instead.")

    scripts = {"limited": [error(429, "Slow down.", {"Retry-After": "2"}), reply("done")]}
    scripts |= {"broken": [Hangup(), reply("done")], "html": ["<html>", reply("done")], "renamed": [wants_the_new_name]}
    scripts |= {"erring": [error(500, "Oops."), reply("done")]} | {f"slow-{number}": [slowly] for number in range(5)}
    with Endpoint(scripts) as endpoint:
        started = time.monotonic()
        result = baton.json(*job(baton, endpoint, "endpoint.max_requests=2", "endpoint.requests_per_minute=600"))
    assert (result["mean_reward"], result["infra_failures"], max(most) <= 2) == (1, 0, True)
    first, second = endpoint.asked("limited")
    assert second["time"] - first["time"] >= 2
    assert all(body["time"] - started >= 0.1 * count for count, body in enumerate(endpoint.requests))
    assert endpoint.asked("renamed")[-1]["max_completion_tokens"] == 512


def test_a_killed_evaluation_asks_only_for_the_reply_that_was_under_way(baton):
    release = threading.Event()
    count = call("echo x >> log; wc -l < log")
    script = [reply(None, count), lambda body: release.wait() and Hangup(), reply(None, count), reply("done")]
    with Endpoint({"counts": script}) as endpoint:
        baton.start(*job(baton, endpoint))
        baton.wait_until(lambda: len(endpoint.requests) == 2)
        seen = baton.export()
        baton.kill(*[pid for role, pid in baton.processes().items() if role != "sandbox"])
        release.set()
        assert baton.json("resume", baton.run)["mean_reward"] == 1
    assert_nothing_was_lost(seen, baton.export())
    assert [turn["output"] for turn in baton.export()[0]["turns"]] == ["1\n", "2\n", None]
    assert len(endpoint.requests) == 4 and endpoint.requests[1]["messages"] == endpoint.requests[2]["messages"]


@pytest.mark.parametrize(
    ("trouble", "status", "message"),
    [
        (error(401, f"Incorrect API key provided: {KEY[:12]}"), 2, "check the key in $OPENAI_API_KEY"),
        (error(404, "No such model."), 2, "No such model.; check endpoint.url and endpoint.model"),
        (error(429, "No credit.", code="insufficient_quota"), 2, "No credit."),
        (error(400, "Unsupported.", param="temperature"), 2, 'extra_body can change or remove "temperature"'),
        (error(503, "Down."), 1, "Down. (after 0 retries)"),
    ],
)
def test_trouble_with_every_request_stops_the_job_and_fails_no_rollout(baton, trouble, status, message):
    with Endpoint({"task": [trouble, reply("done")]}) as endpoint:
        errors = baton(*job(baton, endpoint, "endpoint.max_retries=0", "launcher.max_restarts=0"), status=status).stderr
        assert message in errors and KEY[:12] not in errors
        result = baton.json("resume", baton.run)
    assert (result["mean_reward"], result["infra_failures"]) == (1, 0)


def test_what_an_endpoint_cannot_do_is_refused(baton):
    with Endpoint({"task": []}) as endpoint:
        arguments = job(baton, endpoint)
    assert "no tokens to train on" in baton("run", *arguments[1:], status=2).stderr
    for setting, message in [
        ("endpoint.model=''", "both url and model"),
        ("endpoint.extra_body='[]'", "must be a JSON object"),
        ("""endpoint.extra_body='{"stream": true}'""", 'cannot set "stream"'),
        ("worker.engine=vllm", "either"),
    ]:
        assert message in baton(*arguments, "--set", setting, status=2).stderr
    assert not baton.run.exists()
