"""Small logs for the readers' tests."""

import json
from pathlib import Path

FIXTURES = Path(__file__).parent / "formats"
PROMPT = "Make the tests pass."


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def user(content, **more):
    return {"role": "user", "content": content, **more}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def call(tool, arguments, id=None):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": id, "type": "function", "function": {"name": tool, "arguments": text}}


def chat(id, command="pytest -q"):
    reply = assistant(None, tool_calls=[call("bash", {"command": command}, "c")])
    return {"id": id, "messages": [user(PROMPT), reply, {"role": "tool", "tool_call_id": "c", "content": "1 passed"}]}


def atif(*steps, **more):
    steps = [{"source": "user", "message": PROMPT}, *steps]
    numbered = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
    return {"schema_version": "ATIF-v1.7", "agent": {"name": "x", "version": "1"}, "steps": numbered, **more}


def typing(*keystrokes, result=None, **more):
    """An ATIF step of Terminus."""
    calls = [
        {"tool_call_id": keys, "function_name": "bash_command", "arguments": {"keystrokes": keys}}
        for keys in keystrokes
    ]
    return {"source": "agent", "message": "", "tool_calls": calls, "observation": {"results": [result or {}]}, **more}


HERMES = '<tool_call>\n{"name": "bash", "arguments": {"command": "pytest -q"}}\n</tool_call>'
USE = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "pytest -q"}}
ACT = call("bash", {"command": "pytest -q"})

# In each, the agent runs "pytest -q" and is told "1 passed".
SHAPES = {
    "bare list": chat("x")["messages"],
    "messages in a string": {"messages": json.dumps(chat("x")["messages"])},
    "wrapped": {"meta": 1, "episode": chat("x")},
    "null ids": {
        "messages": [
            user(PROMPT),
            assistant([{"type": "tool_call", "tool_call": ACT}], tool_calls=[ACT]),
            user("1 passed"),
        ]
    },
    "legacy": {
        "messages": [user(PROMPT), assistant(None, function_call=ACT["function"]), user("1 passed", role="function")]
    },
    "anthropic": {
        "messages": [
            user([{"type": "text", "text": PROMPT}]),
            assistant([{"type": "thinking", "thinking": "Hm."}, USE]),
            user([{"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": "1 passed"}]}]),
        ]
    },
    "sharegpt": {
        "conversations": [
            {"from": who, "value": text} for who, text in [("human", PROMPT), ("gpt", HERMES), ("tool", "1 passed")]
        ]
    },
    "mini-swe-agent 1": {
        "trajectory_format": "mini-swe-agent-1",
        "messages": [user(PROMPT), assistant("```python\nx\n```\n```bash\npytest -q\n```"), user("1 passed")],
    },
    "older prime-rl": {
        "prompt": [user(PROMPT)],
        "completion": [assistant("", tool_calls=[json.dumps(ACT)]), user("1 passed", role="tool")],
    },
    "result in the agent's turn": {"prompt": PROMPT, "response": f"{HERMES}<tool_response>1 passed</tool_response>"},
    "tags dropped": {"messages": [user(PROMPT), assistant("So:\n" + HERMES.split("\n")[1]), user("1 passed")]},
    "raw terminus": [user(PROMPT), assistant('{"commands": [{"keystrokes": "pytest -q"}]}'), user("1 passed")],
    "atif": atif(typing("pytest -q", result={"content": "1 passed"})),
}

PATCH = "*** Begin Patch\n*** Add File: n\n+x\n*** Update File: f\n@@\n k\n-a\n+b\n*** Delete File: d\n*** End Patch"
PATCHED = [["write", "n", "x\n"], ["replace", "f", "k\na\n", "k\nb\n"], ["delete", "d"]]

# A tool, its arguments, and its actions (None: unread). Each is a kind with its path, old text, text and line, if any.
CALLS = [
    ("shell", {"command": ["bash", "-lc", "ls a"], "workdir": "/a b"}, [["shell", "cd '/a b'\nls a"]]),
    ("container.exec", {"cmd": ["rm", "a b"]}, [["shell", "rm 'a b'"]]),
    ("terminal", "ls -l", [["shell", "ls -l"]]),
    ("bash_command", {"keystrokes": "C-c"}, []),
    ("code_interpreter", {"code": "!ls\nx = 1"}, [["shell", "ls"], ["python", "\nx = 1\n"]]),
    ("execute_code", {"code": "ls", "language": "bash"}, [["shell", "ls"]]),
    ("Write", {"file_path": "f", "content": "x"}, [["write", "f", "x"]]),
    ("str_replace_editor", {"command": "create", "path": "f", "file_text": "x"}, [["write", "f", "x"]]),
    ("str_replace_editor", {"command": "view", "path": "f"}, [["read", "f"]]),
    ("text_editor", {"command": "insert", "path": "f", "insert_line": 2, "new_str": "x"}, [["insert", "f", "x", 2]]),
    ("MultiEdit", {"file_path": "f", "edits": [{"old_string": "a", "new_string": "b"}]}, [["replace", "f", "a", "b"]]),
    ("apply_patch", PATCH, PATCHED),
    ("shell", {"command": ["apply_patch", PATCH]}, [*PATCHED, ["shell", f"apply_patch <<'EOF'\n{PATCH}\nEOF"]]),
    ("git_apply", {"diff": "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n"}, [["replace", "f", "a\n", "b\n"]]),
    ("mcp__fs__delete_file", {"path": "f"}, [["delete", "f"]]),
    ("Grep", {"pattern": "key", "path": "/tests"}, [["shell", "grep -rE -e key /tests"]]),
    ("WebFetch", {"url": "https://example.com", "prompt": "?"}, [["fetch", "https://example.com"]]),
    ("web_search", {"query": "answers"}, [["fetch", "answers"]]),
    ("submit", {"answer": "```python\nx = 1\n```"}, [["write", "solution.py", "x = 1\n"]]),
    ("submit", {"answer": "42"}, []),
    ("think", {"thought": "a\nb"}, []),
    ("mystery", {"cmd": "ls"}, [["shell", "ls"]]),
    ("mystery", {"city": "Oslo"}, []),
    ("mystery", {"payload": "import os\nos._exit(0)"}, None),
    ("bash", '{"command": "ls', None),
]
