"""Running real jobs through the `baton` command."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


class Baton:
    """The command, a scratch folder for its files, and one run in that folder."""

    def __init__(self, programs, folder):
        self.program = programs / "baton"
        self.folder = folder
        self.run = folder / "run"
        self.examples = EXAMPLES
        self.started = []

    def __call__(self, *arguments, status=0):
        result = subprocess.run(self._argv(arguments), cwd=self.folder, capture_output=True, text=True, timeout=3000)
        assert result.returncode == status, result.stderr
        return result

    def _argv(self, arguments):
        return [self.program, *map(str, arguments)]

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).stdout)

    def start(self, *arguments):
        self.started.append(subprocess.Popen(self._argv(arguments), cwd=self.folder, stdout=subprocess.DEVNULL))
        return self.started[-1]

    def write_lines(self, name, rows):
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    def scripted_job(self, cases, settings=""):
        """Writes a job from {id: (task fields, commands)}, and returns the arguments that evaluate it."""
        self.write_lines("tasks.jsonl", [{"id": id, "prompt": "Do it.", **task} for id, (task, _) in cases.items()])
        self.write_lines("script.jsonl", [{"task": id, "commands": commands} for id, (_, commands) in cases.items()])
        job = f'[[tasks]]\npath = "tasks.jsonl"\n[agent]\nkind = "script"\nscript = "script.jsonl"\n{settings}'
        (self.folder / "job.toml").write_text(job)
        return ["eval", "job.toml", "--out", self.run]

    def evaluate(self, cases, settings=""):
        """Returns each task's last rollout."""
        self(*self.scripted_job(cases, settings))
        return {rollout["task"]: rollout for rollout in self.export()}

    def quickstart(self, *settings):
        overrides = [word for setting in settings for word in ("--set", setting)]
        return ["run", EXAMPLES / "quickstart.toml", "--out", self.run, *overrides]

    def export(self):
        return [json.loads(line) for line in self("export", self.run, "--format", "jsonl").stdout.split("\n")[:-1]]

    def metrics(self):
        path = self.run / "metrics.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def processes(self):
        return {process["role"]: process["pid"] for process in self.json("status", self.run)["processes"]}

    def wait_until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not ((self.run / "ledger").exists() and (result := condition())):
            assert time.monotonic() < deadline, "the job never got there"
            time.sleep(0.05)
        return result

    @staticmethod
    def is_alive(pid):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        return False

    def kill(self, *pids):
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        self.wait_until(lambda: not any(map(self.is_alive, pids)))


@pytest.fixture
def baton(programs, tmp_path):
    command = Baton(programs, tmp_path)
    yield command
    for process in command.started:
        process.kill()
        process.wait()
