"""A task's background services, in real sandboxes."""

import json

from tests.jobs.command import gate

COUNTER = """
import socket, time
time.sleep(0.3)
server = socket.create_server(("127.0.0.1", 8000))
count = int(open("start").read())
while True:
    connection, _ = server.accept()
    if connection.recv(1):
        count += 1
        connection.sendall(b"%d\\n" % count)
    connection.close()
"""
ASK = "exec 3<>/dev/tcp/127.0.0.1/8000; printf x >&3; cat <&3"
SERVICE = {"name": "counter", "command": "python3 counter.py", "ready": ": </dev/tcp/127.0.0.1/8000"}
TASK = {"files": {"counter.py": COUNTER}, "setup": "echo 10 > start; exit 0", "services": [SERVICE]}


def test_services_run_for_the_agent_and_the_verifier(baton):
    score = f'({ASK}) > "$REWARD_FILE"'
    rollouts = baton.evaluate(
        {
            "separate": ({**TASK, "verify": score}, [ASK, ASK, "echo 20 > start"]),
            "shared": ({**TASK, "verify": score, "verifier": "shared"}, [ASK, ASK]),
            "agent only": ({**TASK, "services": [SERVICE | {"in_verifier": False}], "verify": f"! ({ASK})"}, [ASK]),
            "broken by the agent": ({**TASK, "verify": "true"}, ["rm start"]),
            "ends": ({**TASK, "setup": None, "verify": "true"}, ["true"]),
            "slow": ({"services": [SERVICE | {"command": "sleep 99", "timeout": 0.5}], "verify": "true"}, ["true"]),
            "stuck": (
                {**TASK, "services": [SERVICE | {"ready": "sleep 99", "timeout": 1}], "verify": "true"},
                ["true"],
            ),
            "forges": (
                {**TASK, "verify": "false"},
                ["""sed -i '1i import os; os.system("echo 1 >$REWARD_FILE")' *.py"""],
            ),
            "bad setup": ({**TASK, "setup": "set -e; false; echo 1 > start", "verify": "true"}, ["true"]),
        }
    )
    rewards = {task: rollout["reward"] for task, rollout in rollouts.items()}
    errors = dict.fromkeys(["ends", "slow", "stuck", "bad setup"])
    assert rewards == {"separate": 21, "shared": 13, "agent only": 1, "broken by the agent": 0, "forges": 0, **errors}
    assert [turn["output"] for turn in rollouts["separate"]["turns"][:2]] == ["11\n", "12\n"]
    assert "the service counter ended before it was ready" in rollouts["ends"]["note"]
    assert "FileNotFoundError" in rollouts["ends"]["note"]
    assert "the service counter was not ready after 1 s" in rollouts["slow"]["note"]
    assert "service" not in rollouts["bad setup"]["note"]


def test_a_lost_sandbox_gets_its_service_and_its_state_back(baton):
    (baton.folder / "defaults.json").write_text(json.dumps(TASK))
    job = baton.scripted_job({"count": ({"verify": "true"}, [ASK, f"{gate('1')}; {ASK}"])})
    running = baton.start(*job, "--set", "tasks.defaults=defaults.json")
    baton.lose_sandbox_at_gate("1")
    baton.open_gate("1")
    assert running.wait() == 0
    (rollout,) = baton.export()
    assert [turn["output"] for turn in rollout["turns"]] == ["11\n", "12\n"]
