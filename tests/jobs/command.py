"""Running real jobs through the `baton` command."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

from tests.jobs.process_tree import ProcessTree, is_alive, read

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def gate(name):
    """Shell that waits until the test opens the gate. `name` is a few digits."""
    return f"(sleep 600.{name}; true) 2>/dev/null"


class Baton:
    """The command, a scratch folder for its files, and one run in that folder."""

    def __init__(self, programs, folder):
        self.program = programs / "baton"
        self.folder = folder
        self.run = folder / "run"
        self.examples = EXAMPLES
        self.started = []
        self.tree = ProcessTree()
        self.fault_points = folder / "fault-points"
        self.fault_points.mkdir()
        self.images = folder / "images"
        self.environment = {**os.environ, "BATON_FAULT_POINTS": str(self.fault_points)}
        self.environment |= {"BATON_IMAGE_STORE": str(self.images), "BATON_SCRATCH": str(folder / "scratch")}
        self.options = {"cwd": folder, "env": self.environment}

    def __call__(self, *arguments, status=0):
        result = subprocess.run(self._argv(arguments), capture_output=True, text=True, timeout=3000, **self.options)
        assert status in (None, result.returncode), result.stderr
        return result

    def _argv(self, arguments):
        return [self.program, *map(str, arguments)]

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).stdout)

    def start(self, *arguments, log=None):
        """With `log`, standard error goes to that path."""
        with log.open("w") if log else contextlib.nullcontext() as errors:
            argv = self._argv(arguments)
            self.started.append(subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=errors, **self.options))
        self.tree.waited_elsewhere.add(self.started[-1].pid)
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

    @staticmethod
    def overrides(*settings):
        return [word for setting in settings for word in ("--set", setting)]

    def quickstart(self, *settings):
        return ["run", EXAMPLES / "quickstart.toml", "--out", self.run, *self.overrides(*settings)]

    def export(self):
        return [json.loads(line) for line in self("export", self.run, "--format", "jsonl").stdout.split("\n")[:-1]]

    def metrics(self):
        path = self.run / "metrics.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def logs(self):
        files = [*self.run.glob("*.log"), *self.run.glob("cluster/logs/*")]
        return "\n".join(f"--- {file}\n{file.read_text(errors='replace')[-5000:]}" for file in files)

    def status(self):
        return self.json("status", self.run)

    def processes(self):
        self.tree.observe()
        return {process["role"]: process["pid"] for process in self.status()["processes"]}

    def wait_until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not ((self.run / "ledger").exists() and (result := condition())):
            assert time.monotonic() < deadline, "the job never got there"
            time.sleep(0.02)
        return result

    def wait_for_steps(self, count):
        self.wait_until(lambda: len(self.metrics()) >= count)

    def wait_at_gate(self, name, count=1):
        """Returns the processes that wait there, once there are so many."""

        def waiting():
            pids = [pid for pid in self.tree.named("sleep") if read(pid, "cmdline") == f"sleep\x00600.{name}\x00"]
            return len(pids) >= count and pids

        return self.wait_until(waiting)

    def open_gate(self, name, count=1):
        self.kill(*self.wait_at_gate(name, count))

    def lose_sandbox_at_gate(self, name):
        (waiting,) = self.wait_at_gate(name)
        self.kill(*self.tree.named("baton-guest"))
        self.wait_until(lambda: not is_alive(waiting))

    def kill(self, *pids):
        self.tree.observe()
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.wait_until(lambda: not any(map(is_alive, pids)))

    def assert_nothing_is_left(self):
        deadline = time.monotonic() + 5
        while (leftovers := self.tree.leftovers()) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert leftovers == []

    def close(self):
        self.tree.kill_all()
        for process in self.started:
            process.wait()
        for ledger in self.folder.glob("**/ledger"):
            self("stop", ledger.parent, status=None)
        self.tree.close()
