"""Runs the model's commands until it calls none. With "forgetful", it rewords the prompt at each turn."""

import json
import os
import subprocess
import sys
import urllib.request

TOOLS = [{"type": "function", "function": {"name": "bash"}}]


def ask(messages):
    body = json.dumps({"messages": messages, "tools": TOOLS}).encode()
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as response:
        return json.load(response)["choices"][0]["message"]


messages = [{"role": "user", "content": sys.argv[1]}]
while calls := (reply := ask(messages)).get("tool_calls"):
    messages.append(reply)
    for call in calls:
        command = json.loads(call["function"]["arguments"])["command"]
        output = subprocess.run(["bash", "-c", command], capture_output=True, text=True, errors="replace").stdout
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    if sys.argv[2:] == ["forgetful"]:
        messages[0]["content"] = "Sort acorn.txt" if messages[0]["content"] != "Sort acorn.txt" else "Copy amber.txt"
