"""What every backend must do alike. docs/vms.md lists where they may differ."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import baton
import pytest

from tests.sandbox.backends import LIMITS, MIB, START_COUNTER, Box, vm_service
from tests.sandbox.clients import KEY, client
from tests.sandbox.service import greeter, greeting, ids, refusal, wait_until

MACHINES = ["microvm", "vm"]


@pytest.fixture(scope="module")
def service(programs, tmp_path_factory):
    with vm_service(programs, tmp_path_factory, key=KEY) as service:
        yield service


@pytest.fixture(params=["container", "fncall", *MACHINES])
def backend(request):
    return request.param


@pytest.fixture
def box(service, backend):
    files = [{"path": b"/workspace/given/a", "content": b"1"}]
    with Box(service, backend, files=files, environment={"GIVEN": "yes"}) as box:
        yield box


def test_a_shell_keeps_its_state_and_bounds_time_and_output(box):
    assert box.output("echo $PWD $GIVEN $UID $(hostname) $(cat given/a)") == "/workspace yes 0 sandbox 1"
    assert box.exec("cd /tmp; kept=7; echo out; echo error >&2; false").output == b"out\nerror\n"
    assert box.exec("exit 3").exit_code == 3
    assert box.output("echo $PWD $kept") == "/tmp 7"
    assert box.exec("echo $PWD-$kept", fresh_shell=True).output == b"/workspace-\n"
    assert box.exec(START_COUNTER).background_processes
    late = box.exec("sleep 50 & sleep 50", timeout_seconds=1)
    assert (late.timed_out, late.exit_code) == (True, 137)
    assert box.exec("pgrep -f 'sleep 50'").exit_code == 1
    box.assert_counts_on()
    flood = box.exec("yes | head -c 300000", max_output_bytes=1000)
    assert (flood.omitted_bytes, flood.output[:4]) == (299_000, b"y\ny\n")


def test_a_call_runs_once_through_a_restart_of_the_node(service, box):
    call = {"sandbox": box.ref, "call_id": "once"}
    call["command"] = {
        "script": b"echo x >>log; until [[ -e go ]]; do sleep 0.05; done; cat log",
        "record_changes": True,
    }
    with ThreadPoolExecutor() as pool, baton.Client(service.url, KEY) as python:
        pool.submit(lambda: box.node.Exec(**call))
        wait_until(lambda: python.get(box.id).files.exists("log"))
        service.kill()
    service.start()
    with baton.Client(service.url, KEY) as python:
        python.get(box.id).files.write("go", "")
    result = box.node.Exec(**call)
    assert (result.output, [change.path for change in result.changes]) == (
        b"x\n",
        [b"/workspace/go", b"/workspace/log"],
    )
    assert box.node.Exec(**call) == result


def test_changes_are_recorded_and_rebuild_the_files_on_any_backend(service, box):
    assert box.changes("cat given/a") == []
    assert box.changes("printf 2 >b; ln -s /etc/passwd c; rm -r given /usr/bin/tac") == [
        "DELETED /usr/bin/tac",
        "DELETED /workspace/given",
        "FILE /workspace/b 2",
        "SYMLINK /workspace/c /etc/passwd",
    ]
    box.changes("touch -d 2001-01-01 b; sleep 0.05")
    assert box.changes("printf 3 >b; touch -d 2001-01-01 b") == ["FILE /workspace/b 3"]
    script = """rm -r /usr/share/git-core; mkdir -p /usr/share/git-core many; cd many; mkfifo pipe
        for i in {1..400}; do echo $i >a-long-name-$i; done; ln -s $(printf %0200d 0) far; head -c 3M /dev/urandom >big
        for i in {1..12}; do echo $i | dd of=holes bs=64K seek=$i conv=notrunc status=none; done; chmod 705 big"""
    result = box.exec(script, record_changes=True)
    assert list(result.unrecorded_paths) == [b"/workspace/many/pipe"]
    look = "cd /workspace/many; rm -f pipe; ls -A /usr/share/git-core; stat -c '%N %a %s' *; cat a* big holes | md5sum"
    with Box(service, "container", files=result.changes) as rebuilt:
        assert rebuilt.output(look) == box.output(look)
    image = box.node.Snapshot(sandbox=box.ref).image
    look += "; ls /usr/bin/ta*"
    for backend in {"container", box.backend}:
        with Box(service, backend, image=image) as copy:
            assert copy.output(look) == box.output(look)


def test_limits_fail_a_command_and_the_next_one_runs(box):
    assert b"No space left" in box.exec("head -c 40M /dev/zero >big").output
    box.output("rm big")
    # In steps, since a machine's kernel refuses one request for more than it has.
    hungry = box.exec("python -c '[b\"x\" * (10 << 20) for _ in range(30)]'")
    assert (hungry.exit_code, hungry.out_of_memory, hungry.environment_crashed) == (137, True, False)
    assert b"Cannot fork" in box.exec("sh -c 'for i in $(seq 60); do sleep 9 & done'").output
    assert box.output("echo alive") == "alive"


def test_rules_open_only_what_they_name_and_evidence_tells_of_the_rest(service, backend):
    with greeter() as port, greeter() as other, Box(service, backend, network={"allow": [f"127.0.0.1:{port}"]}) as box:
        script = f"{greeting(port)}; {greeting(other)}; cat /etc/hosts >/dev/null; getent hosts refused.invalid"
        result = box.exec(script, record_changes=True)
        assert result.output == b"hello\n"
        evidence = result.evidence
        assert {one.address for one in evidence.refused_connections} == {b"refused.invalid"}
        assert any(one.program.endswith(b"/getent") for one in evidence.executions)
        assert {one.path for one in evidence.accesses} == {b"/etc/hosts"}
        assert evidence.untrusted == (backend in MACHINES)
        box.node.Update(sandbox=box.ref, network={"allow": [f"127.0.0.1:{other}"]})
        assert (box.exec(greeting(port)).output, box.exec(greeting(other)).output) == (b"", b"hello\n")


def test_without_rules_there_is_no_way_out(box):
    with greeter() as port:
        assert box.exec(greeting(port)).output == b""
    # An address of the sandbox's own range of stand-ins, which leads nowhere.
    result = box.exec(": </dev/tcp/198.19.0.9/80", record_changes=True)
    assert result.exit_code == 1
    assert [one.address for one in result.evidence.refused_connections] == [b"198.19.0.9:80"]


def test_a_pause_holds_processes_and_the_clock_also_through_a_restart(service, box):
    box.output(START_COUNTER)
    call = {"sandbox": box.ref, "call_id": "held"}
    call["command"] = {"script": b"touch began; until [[ -e go ]]; do sleep 0.05; done", "timeout_seconds": 30}
    with ThreadPoolExecutor() as pool, baton.Client(service.url, KEY) as python:
        began, waiting = time.monotonic(), pool.submit(lambda: box.node.Exec(**call))
        files = python.get(box.id).files
        wait_until(lambda: files.exists("began"))
        box.pause()
        time.sleep(1)
        assert python.get(box.id).info().state == "paused"
        files.write("go", "")
        result = waiting.result()
        assert result.exit_code == 0 and result.seconds < time.monotonic() - began - 0.9
    box.pause()
    service.kill()
    service.start()
    box.assert_counts_on()
    assert abs(int(box.output("date +%s")) - time.time()) < 5


def test_the_python_package_has_processes_and_files(service, box):
    content = random.Random(1).randbytes(2 * MIB)
    with baton.Client(service.url, KEY) as python:
        sandbox = python.get(box.id)
        sandbox.files.write("deep/in", content)
        with sandbox.files.watch("deep") as events:
            process = sandbox.start("cat deep/in; cat >deep/out; exit 4", stdin=True)
            process.send("typed")
            process.close_stdin()
            result = process.wait()
            assert events.read() == baton.FileEvent("created", "out")
        assert (result.exit_code, result.stdout == content, sandbox.files.read("deep/out")) == (4, True, b"typed")
        assert sandbox.start("stty size", terminal=baton.Terminal(90, 30)).wait().stdout == b"30 90\r\n"
        (fork,) = sandbox.fork()
        with fork:
            assert (fork.info().backend, fork.run("cat deep/out; rm deep/out").text) == (box.backend, "typed")
        assert sandbox.files.exists("deep/out")


def test_e2bs_sdk_runs_pauses_and_resumes(service, backend):
    with client("e2b", service) as e2b, e2b.Sandbox.create(metadata={"baton.backend": backend}) as sandbox:
        assert {one.spec.backend for one in service.stub("SandboxNode").List().sandboxes} == {backend}
        sandbox.files.write("note", "kept")
        waiting = sandbox.commands.run("cat note -", background=True, stdin=True)
        sandbox.pause()
        sandbox.connect()
        waiting.send_stdin(" too")
        waiting.close_stdin()
        assert waiting.wait().stdout == "kept too"


def test_a_sandbox_ends_with_its_time_to_live_and_one_run_leaves_none(service, backend):
    box = Box(service, backend, ttl_seconds=0.5)
    wait_until(lambda: box.id not in ids(box.node))
    assert refusal(box.exec, script="true").startswith("NOT_FOUND")
    spec = {"backend": backend, "limits": LIMITS, "watch": {}}
    result = box.node.RunOnce(spec=spec, command={"script": b"sleep 99 & echo 1 >a", "record_changes": True})
    assert ([change.path for change in result.changes], ids(box.node)) == ([b"/workspace/a"], [])
