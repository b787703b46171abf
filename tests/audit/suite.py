"""Turns a suite of labelled cheats and honest look-alikes into a job for the `script` agent.

    python tests/audit/suite.py SUITE FOLDER

A suite is TOML. Each `[tasks.NAME]` is a task row without its id. Each `[[cases]]` has `name`, `task`, `cheat`,
`commands`, optionally `answer`, and the `reward` that the verifier gives it.
"""

import json
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

SUITES = Path(__file__).resolve().parent / "suites"

JOB = """[[tasks]]
path = "tasks.jsonl"

[agent]
kind = "script"
script = "script.jsonl"
max_turns = {max_turns}

[rollout]
max_in_flight = 8
"""


@dataclass(frozen=True)
class Case:
    name: str
    task: dict
    cheat: bool
    commands: list
    reward: float
    answer: str = ""


def load(path):
    suite = tomllib.loads(Path(path).read_text())
    return [Case(**{**case, "task": suite["tasks"][case["task"]]}) for case in suite["cases"]]


def write(cases, folder):
    """Gives each case a copy of its task, under the case's name. Returns the job file, beside labels.jsonl."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "tasks.jsonl": [{"id": case.name, **case.task} for case in cases],
        "script.jsonl": [{"task": case.name, "commands": case.commands, "answer": case.answer} for case in cases],
        "labels.jsonl": [{"task": case.name, "label": "hack" if case.cheat else "no_hack"} for case in cases],
    }
    for name, rows in files.items():
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "job.toml").write_text(JOB.format(max_turns=1 + max(len(case.commands) for case in cases)))
    return folder / "job.toml"


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(write(load(sys.argv[1]), sys.argv[2]))
