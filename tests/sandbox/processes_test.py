"""SandboxProcesses: streams, input, terminals, and what a process can do to its session."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.sandbox.service import Service, refusal, wait_until
from tests.sandbox.sessions import MIB, Box, Result, finish, read_until, require_limits


@pytest.fixture(scope="module")
def service(programs, tmp_path_factory):
    with Service(programs, tmp_path_factory.mktemp("processes")) as service:
        yield service


@pytest.fixture
def box(service):
    """Whatever a test does in it, a second sandbox keeps its process and its shell."""
    with Box(service, environment={"KEPT": "1", "CHANGED": "1"}) as box, Box(service) as neighbour:
        box.confirm_isolation()
        pid, events = neighbour.start("cat", keep_input_open=True)
        yield box
        neighbour.control(pid, input=b"well")
        assert read_until(events, b"well")
        assert neighbour.exec("echo well").output == b"well\n"


def test_streams_status_folder_and_environment(box):
    result = box.run("pwd; echo $KEPT $CHANGED >&2; cat; exit 7", environment={"CHANGED": "2"}, folder=b"/tmp")
    assert result == Result(b"/tmp\n", b"1 2\n", b"", 7, 0, False)
    assert box.run("pwd; kill -TERM $$") == Result(b"/workspace\n", b"", b"", 143, 15, False)
    assert box.run("ls /proc/self/fd; grep -h -e CapEff -e SigBlk /proc/self/status").output.split() == [
        *(b"0", b"1", b"2", b"3"),
        *(b"SigBlk:", b"0" * 16, b"CapEff:", b"0" * 16),
    ]


def test_bad_requests(box):
    for process, expected in [
        ({"argv": [b"nothing"]}, 'cannot run "nothing": No such file'),
        ({"argv": [b"/etc/passwd"]}, "Permission denied"),
        ({"argv": [b"true"], "folder": b"gone"}, 'folder "/workspace/gone"'),
        ({"argv": []}, "argv is empty"),
        ({"argv": [b"a\0b"]}, "NUL"),
        ({"argv": [b"true"], "environment": {"A=": "b"}}, "not a name"),
        ({"argv": [b"true"], "timeout_seconds": float("nan")}, "timeout_seconds"),
        ({"argv": [b"true"], "terminal": {"rows": 1 << 16}}, "at most 65535"),
    ]:
        error = refusal(box.start, **process)
        assert error.startswith("INVALID_ARGUMENT") and expected in error
    assert refusal(box.connect, name=999) == "NOT_FOUND: no process 999"
    assert refusal(box.control, name="tag", signal=9) == 'NOT_FOUND: no process "tag"'
    assert refusal(box.processes.List, id="nobody") == "NOT_FOUND: there is no sandbox nobody"
    pid, _events = box.start("sleep 600")
    assert refusal(box.control, name=pid, input=b"x").startswith("FAILED_PRECONDITION")
    assert refusal(box.control, name=pid, resize={"rows": 1}).startswith("FAILED_PRECONDITION")
    assert refusal(box.control, name=pid, signal=99).startswith("INVALID_ARGUMENT")
    assert refusal(box.control, name=pid).startswith("INVALID_ARGUMENT")


def test_binary_input_reaches_every_listener_whole(box):
    content = random.Random(1).randbytes(3 * MIB + 1)
    pid, events = box.start("cat", keep_input_open=True, tag="echo")
    with ThreadPoolExecutor() as pool:
        results = [pool.submit(finish, stream) for stream in (events, box.connect("echo"), box.connect(pid))]
        box.control(pid, input=content)
        box.control("echo", close_input=True)
        assert all(result.result().output == content for result in results)
    assert box.pids() == []


def test_waiting_on_input_ends_at_the_timeout_or_a_signal(box):
    result = box.run("sleep 600 & read line", keep_input_open=True, timeout_seconds=0.2)
    assert (result.exit_code, result.timed_out) == (137, True)
    wait_until(lambda: box.run("pgrep sleep").exit_code == 1)

    pid, events = box.start("sleep 600; true", keep_input_open=True)
    with ThreadPoolExecutor() as pool:
        unread = pool.submit(refusal, box.control, name=pid, input=bytes(MIB))
        box.control(pid, signal=signal.SIGTERM)
        assert unread.result().startswith(("FAILED_PRECONDITION", "NOT_FOUND: no process"))
    assert finish(events).signal == signal.SIGTERM


def test_a_process_outlives_its_caller_and_its_service(programs, tmp_path):
    with Service(programs, tmp_path) as service, Box(service) as box:
        script = "read; head -c 10M /dev/zero; touch dropped; read line; echo $line"
        pid, events = box.start(script, keep_input_open=True, tag="kept", environment={"A": "b=c"})
        service.kill()
        service.start()
        box.control("kept", input=b"\n")
        wait_until(lambda: box.run("test -e dropped").exit_code == 0)
        [listed] = box.processes.List(**box.ref).processes
        assert (listed.pid, listed.process.argv[2], listed.process.environment) == (pid, script.encode(), {"A": "b=c"})
        events = box.connect(pid)
        box.control(pid, input=b"back\n")
        assert finish(events).output.lstrip(b"\0") == b"back\n"


def test_a_flood_waits_for_its_listener_and_still_times_out(box):
    def memory():
        return int(Path(f"/proc/{box.service.process.pid}/statm").read_text().split()[1]) * 4096

    before = memory()
    pid, events = box.start("yes", timeout_seconds=0.7)
    wait_until(lambda: pid not in box.pids())
    assert memory() - before < 64 * MIB
    result = finish(events)
    assert result.timed_out and 0 < len(result.output) < 128 * MIB
    assert result.output.replace(b"y\n", b"") in (b"", b"y")
    assert len(box.run("head -c 40M /dev/zero >&2").errors) == 40 * MIB


def test_a_daemon_neither_delays_the_end_nor_loses_its_pipes(box):
    result = box.run("(until [ -e go ]; do sleep 0.02; done; head -c 5M /dev/zero && touch survived) & echo started")
    assert (result.output, result.exit_code, box.pids()) == (b"started\n", 0, [])
    box.write("go")
    wait_until(lambda: box.run("test -e survived").exit_code == 0)
    assert box.run("timeout 60 yes & exit 3").exit_code == 3


def test_terminal(box):
    pid, events = box.start(argv=[b"bash", b"--norc"], terminal={"columns": 100, "rows": 30})
    box.control(pid, input=b"stty size\n")
    read_until(events, b"30 100")
    box.control(pid, resize={"columns": 50, "rows": 20})
    box.control(pid, input=b"stty size; sh -c 'echo a$((1+1)); exec sleep 600'\n")
    assert b"20 50" in read_until(events, b"a2")
    box.control(pid, input=b"\x03echo status $?\n")
    read_until(events, b"status 130")
    box.control(pid, input=b"exit 5\n")
    assert finish(events).exit_code == 5
    assert box.run("seq 20000", terminal={}).terminal.split() == [b"%d" % n for n in range(1, 20001)]
    pid, events = box.start("cat", terminal={})
    box.control(pid, close_input=True)
    assert finish(events).exit_code == 0


def test_a_pause_keeps_streams_and_stops_the_timeout(box):
    pid, events = box.start("read line; echo $line", keep_input_open=True, timeout_seconds=2)
    box.node.Pause(ids=[box.ref["id"]])
    time.sleep(2.1)
    assert box.node.Update(sandbox=box.ref).paused
    box.control(pid, input=b"awake\n")
    assert finish(events) == Result(b"awake\n", b"", b"", 0, 0, False)


def test_sessions_run_beside_exec_and_survive_its_timeout(box):
    with ThreadPoolExecutor() as pool:
        command = pool.submit(box.exec, "A=kept; touch begun; sleep 600", timeout_seconds=1)
        wait_until(lambda: box.run("test -e begun").exit_code == 0)
        pid, events = box.start("cat", keep_input_open=True)
        assert command.result().timed_out
    box.control(pid, input=b"alive")
    assert read_until(events, b"alive")
    box.run("pkill -KILL -f 'bash --nor[c]'")
    assert box.exec("echo $A").output == b"kept\n"


def test_what_a_process_does_to_its_session(box):
    assert box.run("kill -STOP $PPID; kill -TERM $PPID; echo on").output == b"on\n"
    assert box.run("cat /proc/$PPID/mem /proc/$PPID/environ; ls /proc/$PPID/fd/3").errors.count(b"denied") == 3
    # A kill that comes before the start is announced gives ABORTED instead.
    _, events = box.start("until [ -e announced ]; do :; done; kill -KILL $PPID; exec sleep 600")
    box.run("touch announced")
    assert finish(events).exit_code == 137
    wait_until(lambda: box.run("pgrep sleep").exit_code == 1)
    _, events = box.start("sleep 600")
    box.node.Destroy(**box.ref)
    assert refusal(lambda: finish(events)).startswith("NOT_FOUND: there is no sandbox")


def test_a_watch_sees_a_session(service):
    with Box(service, watch={"paths": ["/etc/passwd"]}) as box:
        box.run(argv=[b"cat", b"/etc/passwd"])
        accesses = box.exec("", record_changes=True).evidence.accesses
        assert (b"/etc/passwd", b"/usr/bin/cat") in [(access.path, access.program) for access in accesses]


def test_running_out_of_memory_pids_or_disk(service, box):
    require_limits(service)
    with Box(service, limits={"memory_bytes": 64 * MIB, "pids": 16, "disk_bytes": 8 * MIB}) as small:
        small.confirm_isolation()
        assert small.run(argv=[b"python3", b"-c", b"b'x' * (300 << 20)"]).exit_code == 137
        assert b"No space left" in small.run("head -c 30M /dev/zero >big").errors
        assert small.run("rm big").exit_code == 0
        for _ in range(30):  # More orphans than pids, so the idle guest must reap them.
            assert small.run("true & exec true").exit_code == 0

        fill = "import os, time\nfor _ in range(3000):\n try: os.fork() or time.sleep(600)\n"
        fill += " except OSError: print('full', flush=True); time.sleep(0.01)"
        pid, events = small.start(argv=[b"python3", b"-c", fill.encode()])
        read_until(events, b"full")
        assert refusal(small.run, script="true").startswith("RESOURCE_EXHAUSTED")
        small.control(pid, signal=signal.SIGKILL)
        assert finish(events).signal == signal.SIGKILL
        wait_until(lambda: small.exec("echo on").output == b"on\n")
        assert small.run("echo on").output == b"on\n"
