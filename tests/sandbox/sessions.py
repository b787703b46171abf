"""One sandbox of a real service, used through SandboxProcesses and SandboxFiles."""

import os
import uuid
from dataclasses import dataclass

import pytest

from tests.sandbox.service import protocol, run

MIB = 1 << 20
CONFIRM_ISOLATION = f'[ "$(cat /proc/1/comm)" = baton-guest ] && [ "$(readlink /proc/self/ns/pid)" != "{os.readlink("/proc/self/ns/pid")}" ]'  # noqa: E501


@dataclass
class Result:
    output: bytes
    errors: bytes
    terminal: bytes
    exit_code: int
    signal: int
    timed_out: bool


def finish(events):
    *printed, last = events
    assert last.HasField("ended")
    streams = [b"".join(getattr(event, name) for event in printed) for name in ("output", "errors", "terminal")]
    return Result(*streams, last.ended.exit_code, last.ended.signal, last.ended.timed_out)


def read_until(events, text):
    seen = b""
    while text not in seen:
        event = next(events)
        seen += event.output + event.terminal
    return seen


def require_limits(service):
    """Skips the test on a machine that does not enforce them."""
    if unenforced := service.stub("SandboxNode", owner="limits").Claim(epoch=1).unenforced:
        pytest.skip(" ".join(unenforced))


class Box:
    def __init__(self, service, **spec):
        self.service = service
        self.ref = {"id": uuid.uuid4().hex}
        self.node.Create(sandbox=self.ref, spec=spec)

    node = property(lambda self: self.service.stub("SandboxNode"))
    processes = property(lambda self: self.service.stub("SandboxProcesses"))
    files = property(lambda self: self.service.stub("SandboxFiles"))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.node.Destroy(**self.ref)

    def confirm_isolation(self):
        assert self.run(CONFIRM_ISOLATION).exit_code == 0

    def exec(self, script, **command):
        return run(self.node, self.ref["id"], script, **command)

    def start(self, script=None, **process):
        """Its pid, and its further events."""
        if script is not None:
            process["argv"] = [b"bash", b"-c", script.encode()]
        events = self.processes.Start(sandbox=self.ref, process=process)
        return next(events).started, events

    def run(self, script=None, **process):
        return finish(self.start(script, **process)[1])

    def process(self, name):
        return {"sandbox": self.ref, "tag" if isinstance(name, str) else "pid": name}

    def connect(self, name):
        events = self.processes.Connect(**self.process(name))
        assert next(events).started > 0
        return events

    def control(self, name, **action):
        self.processes.Control(process=self.process(name), **action)

    def pids(self):
        return [running.pid for running in self.processes.List(**self.ref).processes]

    def file(self, path):
        return {"sandbox": self.ref, "path": os.fsencode(path)}

    def read(self, path):
        return b"".join(piece.content for piece in self.files.Read(**self.file(path)))

    def write(self, path, *pieces):
        message = protocol().WriteFileRequest
        return self.files.Write(iter([message(file=self.file(path)), *(message(content=piece) for piece in pieces)]))
