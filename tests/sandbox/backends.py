"""Small sandboxes of any backend, through a service's gRPC API."""

import contextlib
import functools
import subprocess
import uuid
from pathlib import Path

import psutil

from tests.sandbox.service import Service, run

MIB = 1 << 20
# One shape for all, so that machines share a template.
LIMITS = {"memory_bytes": 192 * MIB, "disk_bytes": 32 * MIB, "pids": 48}
# It appends 1, 2, 3... and so shows a restart, a repeat or a gap.
START_COUNTER = "(while echo $((++n)) >>/tmp/count; do sleep 0.05; done) >/dev/null 2>&1 & sleep 0.2"
READ_COUNTER = "awk '$1 != NR { exit 1 } END { print NR }' /tmp/count"


@functools.cache
def vm_runtime(programs):
    return subprocess.check_output([programs / "baton-vm-setup"], text=True).strip()


def vm_environment(programs, tmp_path_factory):
    """Lets all tests share the trial of KVM, the layers' files and the templates."""
    vm_runtime(programs)
    return {"BATON_SCRATCH": str(tmp_path_factory.getbasetemp() / "machines")}


def vm_service(programs, tmp_path_factory, *arguments, environment=None, **options):
    environment = vm_environment(programs, tmp_path_factory) | (environment or {})
    return Service(programs, tmp_path_factory.mktemp("service"), *arguments, environment=environment, **options)


class Box:
    """It goes on working when the service is restarted."""

    def __init__(self, service, backend, **spec):
        self.service, self.backend, self.id = service, backend, uuid.uuid4().hex
        self.ref = {"id": self.id}
        spec = {"backend": backend, "limits": LIMITS, "watch": {"paths": ["/etc/hosts"]}} | spec
        self.node.Create(sandbox=self.ref, spec=spec)

    @property
    def node(self):
        return self.service.stub("SandboxNode")

    def exec(self, script, **command):
        return run(self.node, self.id, script, **command)

    def output(self, script):
        result = self.exec(script)
        assert result.exit_code == 0, result.output
        return result.output.decode().strip()

    def changes(self, script):
        """Without folders, of which each backend starts with its own."""
        result = self.exec(script, record_changes=True)
        kinds = ["FILE", "FOLDER", "SYMLINK", "DELETED"]
        return [
            f"{kinds[one.kind]} {one.path.decode()} {one.content.decode()}".strip()
            for one in result.changes
            if kinds[one.kind] != "FOLDER"
        ]

    def count(self):
        return int(self.output(READ_COUNTER))

    def assert_counts_on(self):
        before = self.count()
        self.output(f"until (($(wc -l </tmp/count) > {before})); do sleep 0.05; done")
        assert self.count() > before

    def pause(self):
        assert self.node.Pause(ids=[self.id]).paused == 1

    def fork(self, **spec):
        return Box(self.service, "", memory=self.node.Snapshot(sandbox=self.ref, with_memory=True).memory, **spec)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.node.Destroy(**self.ref)


def qemus_of(service):
    """Those that have one of its disks open, since they outlive it and are then nobody's children."""
    found = []
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error):
            files = process.open_files() if process.info["name"].startswith("qemu-system") else []
            if any(Path(file.path).is_relative_to(service.state) for file in files):
                found.append(process)
    return found
