"""FnCall: pools of waiting interpreters, each used once."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.jobs.process_tree import is_alive
from tests.sandbox.service import Service, refusal, wait_until
from tests.sandbox.sessions import CONFIRM_ISOLATION, MIB, Box, finish, require_limits

SCRIPT = "/workspace/_main.py"


@pytest.fixture(scope="module")
def service(programs, tmp_path_factory):
    with Service(programs, tmp_path_factory.mktemp("fncall")) as service:
        yield service


def call(service, code, language="python", **request):
    return service.stub("FnCall").Call(language=language, code=os.fsencode(code), **request)


def descendants(service):
    """The arguments of each process below the service, by pid."""
    rows = [line.split(None, 2) for line in subprocess.check_output(["ps", "-eo", "pid=,ppid=,args="]).splitlines()]
    found = {service.process.pid: b""}
    while more := {int(row[0]): row[-1] for row in rows if int(row[1]) in found and int(row[0]) not in found}:
        found |= more
    return found


def interpreters(service):
    return [pid for pid, arguments in descendants(service).items() if arguments == b"python3 " + SCRIPT.encode()]


def has_waited(service, **request):
    """Whether a call's interpreter is older than its script."""
    code = "import os, time\nage = time.time() - os.stat(__file__).st_mtime\n"
    code += "print(int(open('/proc/self/stat').read().split()[21]) / 100 < time.clock_gettime(time.CLOCK_BOOTTIME) - age - 0.01)"  # noqa: E501
    return call(service, code, **request).run.output == b"True\n"


def await_interpreter(service):
    """Every Python pool of `service` must have the default spec."""

    def is_waiting(pid):
        try:
            return os.readlink(f"/proc/{pid}/fd/3").endswith("_main.py (deleted)")
        except OSError:
            return False

    call(service, "")
    if os.geteuid() == 0:
        wait_until(lambda: any(map(is_waiting, interpreters(service))))


PROGRAMS = [
    "import sys; print(__name__, __file__, sys.argv, sys.path, sys.orig_argv, sys.flags, sorted(sys.modules))",
    "print(list(globals()), type(__loader__), __spec__, __doc__, open(__file__).read())",
    "import os, sys; print(os.listdir('/proc/self/fd'), os.listdir(), os.getcwd(), sorted(os.environ), sys._getframe().f_back)",  # noqa: E501
    "def f():\n    1 / 0\nf()",
    "def f(n):\n    try: f(n + 1)\n    except RecursionError: print(n)\nf(0)",
    "print('a')\nx = (1,\n" + "# filler\n" * 20000,
    "x = = 1\n" + "# filler\n" * 20000,
    "import sys; print(input(), sys.stdin.read(), end=''); sys.exit('message')",
    "import os; print(os.fstat(0).st_size, open(0).read(), flush=True); print('lost'); os._exit(9)",
    "import atexit, threading, time\natexit.register(print, 'atexit')\n"
    "threading.Thread(target=lambda: (time.sleep(0.02), print('thread'))).start()\n"
    "class A:\n    def __del__(self): print('deleted')\na = A()",
    "import multiprocessing as m\nif __name__ == '__main__':\n"
    "    p = m.get_context('spawn').Process(target=print, args=[1]); p.start(); p.join()",
    "raise KeyboardInterrupt",
    "\ufeffprint('é')\r\nprint(2)\r\n",
    "# -*- coding: utf-8 -*-\nprint('é')",
    b"#!/usr/bin/python\n# coding: latin-1\nprint('\xe9')",
    b"print('\xff')\0",
    "",
]


def test_code_behaves_as_a_script_does(programs, tmp_path):
    with Service(programs, tmp_path) as service, Box(service) as box:
        box.write("/tmp/input", b"one\ntwo\n")
        for code in PROGRAMS:
            await_interpreter(service)
            box.write(SCRIPT, os.fsencode(code))
            script = f"exec env -u PWD -u SHLVL -u _ python3 {SCRIPT} </tmp/input"
            expected = finish(box.start(script)[1])
            run = call(service, code, input=b"one\ntwo\n").run
            assert (run.output, run.errors, run.exit_code) == (expected.output, expected.errors, expected.exit_code)

        await_interpreter(service)
        killed = interpreters(service)
        for pid in killed:
            os.kill(pid, signal.SIGKILL)
        # One that dies only after the call has reached it is like one that the code has killed.
        wait_until(lambda: not any(map(is_alive, killed)))
        assert call(service, "print(1)").run.output == b"1\n"


def test_nothing_is_carried_over(service):
    code = """if True:
        import builtins, os, random, subprocess, sys
        places = ["mark", "/tmp/mark", "/dev/shm/mark", "/usr/lib/mark"]
        print([os.path.exists(path) for path in places], hasattr(builtins, "mark"), "MARK" in os.environ)
        print(subprocess.run(["pgrep", "sleep"]).returncode, os.umask(0))
        print(random.random(), hash("a"), file=sys.stderr)
        for path in places: open(path, "w")
        builtins.mark = os.environ["MARK"] = "1"
        random.seed(1)
        subprocess.Popen(["sleep", "600"], start_new_session=True)
    """
    runs = []
    for _ in range(4):
        wait_until(lambda: has_waited(service))
        runs.append(call(service, code).run)
    assert {run.output for run in runs} == {b"[False, False, False, False] False False\n1 18\n"}
    assert len({word for run in runs for word in run.errors.split()}) == 8
    wait_until(lambda: b"sleep 600" not in descendants(service).values())


def test_files_in_and_out(service):
    def files(contents):
        return {"files": [{"path": path.encode(), "content": content} for path, content in contents.items()]}

    big = os.urandom(MIB)
    code = "import main, os\nunclosed = open('out', 'w'); unclosed.write(main.A)\nos.mkfifo('fifo')\n"
    code += "open('huge', 'w').truncate(1 << 40)"
    wanted = ["huge", "out", "fifo", "gone", "/workspace/data/big"]
    reply = call(service, code, spec=files({"/workspace/main.py": b"A = 'a'", wanted[-1]: big}), fetch_files=wanted)
    assert reply.files == {"out": b"a", wanted[-1]: big} and not reply.HasField("compile")

    wait_until(lambda: has_waited(service))
    start_up = files({"/usr/lib/python3/dist-packages/early.pth": b"import sys; print('early')"})
    assert call(service, "print('late')", spec=start_up).run.output == b"early\nlate\n"
    spec = {"environment": {"PYTHONPATH": "/workspace/lib"}}
    wait_until(lambda: has_waited(service, spec=spec))
    assert call(service, "import a", spec=spec | files({"/workspace/lib/a.py": b"print(1)"})).run.output == b"1\n"


def test_other_languages(service):
    run = call(service, "read line; echo $line; exit 3", "bash", input=b"a\n").run
    assert (run.output, run.exit_code) == (b"a\n", 3)
    assert b"1 failed" in call(service, "def test_a(): assert 0", "pytest").run.output
    assert refusal(call, service=service, code="", language="c").startswith('INVALID_ARGUMENT: cannot run "gcc"')
    assert "use one of bash, c, cpp" in refusal(call, service=service, code="", language="cobol")
    assert refusal(call, service=service, code="", run_timeout_seconds=-1).startswith("INVALID_ARGUMENT")

    # The image has no compiler, so the call brings one that turns a shell script into a program.
    compiler = b'#!/bin/sh\nsh -n "$5" && (echo "#!/bin/sh"; cat "$5") >"$4" && chmod +x "$4"'
    spec = {"files": [{"path": b"/usr/local/bin/gcc", "content": compiler, "mode": 0o755}]}
    reply = call(service, "cat", "c", spec=spec, input=b"in")
    assert (reply.HasField("compile"), reply.compile.exit_code, reply.run.output) == (True, 0, b"in")
    reply = call(service, "(", "c", spec=spec)
    assert reply.compile.exit_code != 0 and reply.compile.errors and not reply.HasField("run")


def test_whatever_the_code_does_ends_in_a_reply(service):
    require_limits(service)
    spec = {"limits": {"memory_bytes": 64 * MIB, "pids": 16, "disk_bytes": 8 * MIB}}
    assert call(service, CONFIRM_ISOLATION, "bash", spec=spec).run.exit_code == 0

    def run(code, **request):
        return call(service, code, spec=spec, **request).run

    flood = run("import os\nfor _ in range(200): os.write(1, b'\\xff' * 65536); os.write(2, b'\\0' * 65536)")
    assert (flood.output, flood.errors, flood.exit_code) == (b"\xff" * 4 * MIB, bytes(4 * MIB), 0)
    endless = run("while True: print('y' * 99)", run_timeout_seconds=0.2)
    assert endless.timed_out and endless.exit_code == 137 and endless.seconds >= 0.2
    assert b"EOFError" in run("input()").errors
    assert run("b'x' * (300 << 20)").exit_code == 137
    assert b"No space left" in run("open('a', 'wb').write(bytes(9 << 20))").errors
    assert b"BlockingIOError" in run("import os, time\nfor _ in range(99): os.fork() or time.sleep(600)").errors
    assert run("import os, time; os.kill(os.getppid(), 9); time.sleep(600)", fetch_files=["a"]).exit_code == 137
    assert refusal(run, code="", input=bytes(49 * MIB)).startswith("INVALID_ARGUMENT")
    assert run("print(1)").output == b"1\n"


def test_a_burst_beyond_the_pool_is_served(service):
    with ThreadPoolExecutor(24) as pool:
        outputs = pool.map(lambda n: call(service, "print(input())", input=b"%d" % n).run.output, range(24))
        assert list(outputs) == [b"%d\n" % n for n in range(24)]


@pytest.mark.slow
def test_pools_are_bounded_and_freed(programs, tmp_path):
    with Service(programs, tmp_path) as service:
        for number in range(20):
            call(service, "", spec={"environment": {"POOL": str(number)}})
        wait_until(lambda: 0 < len(interpreters(service)) <= 8)
        wait_until(lambda: not any(b"baton-guest" in arguments for arguments in descendants(service).values()))
        assert not list(Path(service.state).glob("fncall/*.journal"))
