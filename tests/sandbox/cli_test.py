"""`baton sandbox run` and `baton doctor`, as each kind of user."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(params=["root", "ordinary user"] if os.geteuid() == 0 else ["ordinary user"])
def program(request, programs):
    """The words that start baton-sandbox."""
    if request.param == "root" or os.geteuid() != 0:
        yield [programs / "baton-sandbox"]
        return
    with TemporaryDirectory() as stage:
        yield [ROOT / "sandbox/testing/as_ordinary_user.sh", stage, programs / "baton-sandbox"]


def run(program, *arguments, **options):
    return subprocess.run([*program, "sandbox", "run", *arguments], capture_output=True, timeout=120, **options)


def children(pid):
    return [int(word) for word in subprocess.check_output(["pgrep", "-P", str(pid)]).split()]


def is_running(pid):
    return subprocess.run(["ps", "-o", "state=", str(pid)], capture_output=True).stdout.strip() not in (b"", b"Z")


def cgroups_of(pid):
    folders = [name for _, names, _ in os.walk("/sys/fs/cgroup") for name in names]
    return [name for name in folders if name.startswith(f"baton-sandboxes-{pid}-")]


def test_arguments_arrive_as_given(program):
    words = ["a b", "$HOME", "[x,y]", "", "--", "--help", "'", "\n", "++"]
    result = run(program, "--backend", "container", "--image", "baton/base", "--", "printf", "%s|", *words)
    assert (result.returncode, result.stdout.decode(), result.stderr) == (0, "|".join(words) + "|", b"")


def test_output_is_complete_and_streams_stay_apart(program):
    result = run(program, "--", "sh", "-c", "head -c 50000000 /dev/zero; printf 'a\\377' >&2; exit 42")
    assert (result.returncode, len(result.stdout), result.stderr) == (42, 50_000_000, b"a\xff")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--", "no-such-program"], 127, "no-such-program"),
        (["--", "/etc/hosts"], 126, "Permission denied"),
        (["--", "sh", "-c", "kill -9 $$"], 137, ""),
        (["--timeout", "0.1", "--", "sleep", "1000"], 124, "timed out"),
        (["--disk", "1M", "--", "sh", "-c", "head -c 2M /dev/zero >big"], 1, "No space left"),
        (["--backend", "docker", "--", "true"], 2, "use container, fncall, microvm or vm"),
        (["--image", "alpine", "--", "true"], 2, '"alpine"'),
        (["--memory", "1", "--", "true"], 2, "memory limit"),
        (["--memory", "lots", "--", "true"], 2, "--memory"),
        (["--timeout", "nan", "--", "true"], 2, "--timeout"),
        (["true"], 2, "after --"),
        ([], 2, "no command"),
    ],
)
def test_exit_codes(program, arguments, code, message):
    result = run(program, *arguments)
    assert (result.returncode, result.stdout) == (code, b"")
    assert message in result.stderr.decode()


def test_nothing_is_inherited(program):
    with open(__file__) as extra:
        script = "ls /proc/$$/fd; echo ${SECRET-none}; grep SigIgn /proc/self/status"
        result = run(
            ["nohup", *program], "--", "sh", "-c", script, pass_fds=[extra.fileno()], env=os.environ | {"SECRET": "1"}
        )
    assert result.stdout.split() == [b"0", b"1", b"2", b"none", b"SigIgn:", b"0" * 16]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGPIPE])
def test_interruption_leaves_no_cgroup(program, ending):
    with subprocess.Popen([*program, "sandbox", "run", "--", "yes"], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"y\n"
        if ending == signal.SIGPIPE:
            process.stdout.close()
        else:
            process.send_signal(ending)  # Nothing reads its output, so it may be blocked in a write.
        assert process.wait(timeout=60) == 128 + ending
    assert not cgroups_of(process.pid)


def test_sigkill_ends_the_sandbox_and_the_next_run_removes_its_cgroups(program):
    with subprocess.Popen([*program, "sandbox", "run", "--", "yes"], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"y\n"
        [spawner] = children(process.pid)
        [guest] = children(spawner)
        process.kill()
    deadline = time.monotonic() + 60
    while is_running(spawner) or is_running(guest):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert run(program, "--", "true").returncode == 0
    assert not cgroups_of(process.pid)


def test_a_folder_is_an_image_that_is_never_written(programs, tmp_path):
    image = tmp_path / "odd, name:1"
    image.mkdir()
    libraries = [word for word in subprocess.check_output(["ldd", "/bin/sh"], text=True).split() if word[0] == "/"]
    for file in ["/bin/sh", *libraries]:
        (image / file[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, image / file[1:])
    (image / "note").write_text("old\n")
    (image / "proc").symlink_to("/bin")
    script = "echo new >>/note; while read line; do echo $line; done </note"
    result = run([programs / "baton-sandbox"], "--image", image, "--", "sh", "-c", script)
    assert (result.stdout, result.stderr) == (b"old\nnew\n", b"")
    assert (image / "note").read_text() == "old\n"


def test_doctor_gives_a_remedy_for_each_lack(program):
    result = subprocess.run([*program, "doctor", "--json"], capture_output=True)
    report = json.loads(result.stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert (result.returncode, report["ok"]) == (0, True)
    assert all(checks[name]["ok"] for name in ["sandboxes", "tools", "hardening", "disk", "image files", "evidence"])
    assert all(bool(check["remedy"]) != check["ok"] for check in checks.values())


def test_without_user_namespaces_nothing_runs_and_each_tool_says_so(programs):
    # A sandbox is such a machine, and the check needs only the image's tools.
    script = (ROOT / "tools/setup/check_sandboxes.sh").read_text()
    result = run([programs / "baton-sandbox"], "--", "bash", "-c", script)
    assert result.returncode == 0
    assert b"cannot run sandboxes" in result.stderr

    # The limit belongs to the namespace that `unshare` makes, not to the machine.
    forbid = ["unshare", "--map-root-user", "sh", "-c", 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"', "sh"]
    result = run([*forbid, programs / "baton-sandbox"], "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (1, b"")
    result = subprocess.run([*forbid, programs / "baton-sandbox", "doctor"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "max_user_namespaces" in result.stdout
