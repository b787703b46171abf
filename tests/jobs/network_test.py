"""A task's network, phase by phase, against listeners on loopback."""

import contextlib
import json
import socket

import pytest

from tests.jobs.command import gate

PHASES = ["setup", "agent", "verify"]


@pytest.fixture
def hosts():
    """A listener's address for each phase. The kernel completes connections to them by itself."""
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=128)) for _ in PHASES]
        yield {phase: f"127.0.0.1:{one.getsockname()[1]}" for phase, one in zip(PHASES, listeners, strict=True)}


def probe(hosts):
    """Shell that prints the phases whose listeners it can reach."""
    tries = [f"(: >/dev/tcp/{host.replace(':', '/')}) 2>/dev/null && echo {phase}" for phase, host in hosts.items()]
    return f"({'; '.join(tries)}; true)"


def task_with(hosts, network, **fields):
    return {"network": network, "setup": f"{probe(hosts)} > reached", "verify": probe(hosts), **fields}


def reached(rollout):
    outputs = [turn["output"] for turn in rollout["turns"][-2:]] + [rollout["verifier"]["output"]]
    return [output.split() for output in outputs]


def test_each_phase_reaches_its_own_hosts_and_no_others(baton, hosts):
    each = {phase: [host] for phase, host in hosts.items()}
    tasks = {
        "none": task_with(hosts, []),
        "list": task_with(hosts, [hosts["agent"]]),
        "each": task_with(hosts, each),
        "each, shared": task_with(hosts, each, verifier="shared"),
        "setup alone": task_with(hosts, {"setup": hosts["setup"], "agent": None}),
        "agent alone, shared": task_with(hosts, {"agent": each["agent"]}, verifier="shared"),
    }
    expected = {
        "none": [[], [], []],
        "list": [["agent"]] * 3,
        "each": [["setup"], ["agent"], ["verify"]],
        "each, shared": [["setup"], ["agent"], ["verify"]],
        "setup alone": [["setup"], [], []],
        "agent alone, shared": [[], ["agent"], []],
    }
    baton(
        *baton.scripted_job(
            {id: (task, ["cat reached", probe(hosts)]) for id, task in tasks.items()}, "[eval]\nsamples = 2"
        )
    )
    assert [reached(rollout) for rollout in baton.export()] == [phases for phases in expected.values() for _ in "12"]
    assert baton.json("replay", baton.run, 4)["diverged_at"] is None


def test_a_rebuilt_sandbox_has_the_agents_rules(baton, hosts):
    task = task_with(hosts, {phase: [host] for phase, host in hosts.items()})
    launcher = baton.start(*baton.scripted_job({"a": (task, ["true", gate(1), "cat reached", probe(hosts)])}))
    baton.lose_sandbox_at_gate(1)
    baton.open_gate(1)
    assert launcher.wait() == 0
    (rollout,) = baton.export()
    assert (rollout["sandbox_rebuilds"], reached(rollout)) == (1, [["setup"], ["agent"], ["verify"]])


@pytest.mark.parametrize("network", [["http://example.org/"], {"verify": ["example.org:http"]}])
def test_a_bad_rule_names_its_line(baton, network):
    cases = {"good": ({"verify": "true"}, []), "bad": ({"verify": "true", "network": network}, [])}
    errors = baton(*baton.scripted_job(cases), status=2).stderr
    assert 'tasks.jsonl: line 2: "network"' in errors and json.dumps(network).split('"')[-2] in errors
