"""The node's calls on confined sandboxes, through `baton sandbox serve`."""

import os

import pytest

from tests.sandbox.machines import WRAPPER, shared_scratch
from tests.sandbox.service import Service, refusal
from tests.sandbox.sessions import Box


class ConfinedService(Service):
    def start(self):
        self.argv = [*WRAPPER, "docker", "--", *self.argv]
        super().start()


@pytest.fixture(scope="module")
def service(programs, tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    environment = {"BATON_SCRATCH": str(shared_scratch(tmp_path_factory))}
    with ConfinedService(programs, tmp_path_factory.mktemp("confined"), environment=environment) as service:
        yield service


def test_only_the_agents_changes_are_recorded_and_forked(service):
    with Box(service) as box:
        result = box.exec("echo new >file; rm /etc/hosts; touch /dev/shm/x; sleep 1000 &", record_changes=True)
        changes = [(change.Kind.Name(change.kind), change.path) for change in result.changes]
        assert changes == [("DELETED", b"/etc/hosts"), ("FILE", b"/workspace/file")]
        assert result.background_processes
        image = box.node.Snapshot(sandbox=box.ref).image
        with Box(service, image=image) as fork:
            script = "cat file; echo more >>file; ls /etc/hosts 2>&1 | grep -c such; grep -c baton /etc/passwd; whoami"
            assert fork.exec(script).output.split() == [b"new", b"1", b"1", b"baton"]
            assert fork.exec("id -u").output != box.exec("id -u").output
        assert box.exec("cat file; jobs -r | wc -l").output == b"new\n1\n"


def test_the_guest_writes_past_the_agents_modes_but_not_to_the_image(service):
    with Box(service) as box:
        box.exec("mkdir -p a/b gone/in/deep; chmod 0 a/b gone/in/deep gone/in; chmod 500 a gone; ln -s /usr/bin link")
        files = [{"path": b"/workspace/a/b/file", "content": b"x"}, {"path": b"/workspace/gone", "kind": "DELETED"}]
        result = box.exec("ls; stat -c %a a a/b; chmod 700 a/b; cat a/b/file", files=files)
        assert result.output.split() == [b"a", b"link", b"500", b"0", b"x"]
        result = box.exec("true", files=[{"path": b"/workspace/link/git", "content": b"x"}])
        assert b"Permission denied" in result.output
        assert refusal(lambda: box.write("link/git", b"x")).startswith("PERMISSION_DENIED")
        assert box.exec("git --version").exit_code == 0


def test_the_next_command_runs_after_the_worst(service):
    with Box(service, limits={"pids": 16}) as box:
        assert box.exec("kept=1; ((UID != 0)) && ! kill -0 $PPID && (($(ulimit -u) < 16))").exit_code == 0
        for script in [
            "kill -9 -1 $$",
            "for _ in {1..30}; do sleep 1000 & done; wait",
            "exec true",
            "kill -STOP $$; cat",
        ]:
            assert not box.exec(script, timeout_seconds=0.5).environment_crashed
            assert box.exec("/bin/echo $kept").output.endswith(b"1\n")
        assert box.exec(f"# {'x' * 200_000}\necho long", fresh_shell=True).output == b"long\n"


def test_processes_files_and_calls(service):
    with Box(service) as box:
        box.write("folder/file", b"text")
        assert box.run("cat folder/file >/dev/stderr; ! kill -0 1 2>/dev/null").errors == box.read("folder/file")
        pid, events = box.start("exec sleep 1000")
        box.control(pid, signal=9)
        assert list(events)[-1].ended.signal == 9
        assert "terminal" in refusal(box.run, script="true", terminal={"columns": 80, "rows": 24})
    for _ in range(2):
        code = b"import os; print(os.listdir('/tmp'), input()); open('/tmp/left', 'w')"
        assert service.stub("FnCall").Call(language="python", code=code, input=b"in").run.output == b"[] in\n"
