"""A task's own tools in real sandboxes, called by a stand-in for a model."""

import json
import random

from tests.engines.endpoint_test import Endpoint, job, reply
from tests.jobs.command import EXAMPLES

PROPERTIES = {"text": {"type": "string"}, "times": {"type": "integer"}, "unit": {"enum": ["kg", "g"]}}
ECHO = {
    "name": "echo",
    "description": "Repeats.",
    "parameters": {"type": "object", "properties": PROPERTIES, "required": ["text"]},
}
TOOLS = [
    {"type": "function", "function": ECHO, "command": 'printf "%s|%s" "$arg_text" "${arg_times-unset}"  # No newline.'},
    {"name": "save", "command": "cat > saved.json"},
]


def call(name, **arguments):
    return {"id": "", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def test_arguments_reach_a_tool_as_text_or_are_refused(baton):
    dice = random.Random(0)
    pieces = ["'", '"', "\\", "$(touch ran)", "`touch ran`", "\n", " ", ";", "é", "*", "$x", "#", "}"]
    texts = ["".join(dice.choices(pieces, k=6)) for _ in range(20)]
    outputs = [(call("echo", text=text), f"{text}|unset") for text in texts] + [
        (call("echo", text="a", times=3, unit="g"), "a|3"),
        (call("echo", text="a", times=None), "a|unset"),
        (call("echo"), "The echo tool needs an argument named text."),
        (call("echo", text="a", times=1.5), 'The argument times must have the type "integer".'),
        (call("echo", text="a", unit="t"), 'The argument unit must be one of ["kg","g"].'),
        (call("echo", text="\0"), "The argument text cannot hold a NUL character."),
        (call("bash", command="touch ran"), "There is no such tool. The tools are echo, save."),
        (call("save", items=["it's"]), ""),
    ]
    (baton.folder / "defaults.json").write_text(json.dumps({"tools": TOOLS, "shell": False}))
    with Endpoint({"go": [reply(None, *(one for one, _ in outputs)), reply("done")]}) as endpoint:
        baton(*job(baton, endpoint, "tasks.defaults=defaults.json", verify="cat saved.json; test ! -e ran"))
    (rollout,) = baton.export()
    assert [turn["output"] for turn in rollout["turns"][:-1]] == [output for _, output in outputs]
    assert (rollout["reward"], json.loads(rollout["verifier"]["output"])) == (1, {"items": ["it's"]})
    declared = [tool["function"] for tool in endpoint.requests[0]["tools"]]
    assert declared[0] == ECHO and [tool["name"] for tool in declared] == ["echo", "save"]
    assert baton.json("replay", baton.run, rollout["id"])["diverged_at"] is None


def test_the_plain_format_is_refused(baton):
    baton.write_lines("tasks.jsonl", [{"id": "a", "prompt": "Go.", "verify": "true", "tools": TOOLS}])
    model = f'{{path = {json.dumps(str(EXAMPLES / "quickstart/model"))}, init = "random", chat_format = "plain"}}'
    (baton.folder / "job.toml").write_text(f'model = {model}\ntasks = [{{path = "tasks.jsonl"}}]')
    assert "can call only the shell" in baton("eval", "job.toml", status=2).stderr
