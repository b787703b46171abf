"""Confined sandboxes, as root gets them in an unprivileged Docker container."""

import ctypes
import os
import random
import signal
import socket
import stat
import subprocess
import time
import uuid
from pathlib import Path

import pytest

from tests.jobs.process_tree import is_alive, read, state_and_parent
from tests.jobs.resume_test import assert_finishes_once, start_and_reach_sleep
from tests.sandbox.machines import machine  # noqa: F401

# ruff: noqa: F811

LANDLOCK_VERSION = ctypes.CDLL(None).syscall(444, None, 0, 1)
PROBE = """
import ctypes, errno, fcntl, os, socket, sys
libc = ctypes.CDLL(None, use_errno=True)
def call(*words):
    if libc.syscall(*map(ctypes.c_long, (words + (0,) * 6)[:7])) < 0:
        raise OSError(ctypes.get_errno(), "")
def serve_and_connect(address):
    server = socket.socket(socket.AF_UNIX)
    server.bind(address)
    server.listen()
    socket.socket(socket.AF_UNIX).connect(address)
guest, other, name = os.getppid(), int(sys.argv[1]), "\\0" + sys.argv[2]
for what, attempt in {
    "signal the guest": lambda: os.kill(guest, 0),
    "signal another sandbox": lambda: os.kill(other, 0),
    "trace the guest": lambda: call(101, 0x4206, guest),
    "trace another sandbox": lambda: call(101, 0x4206, other),
    "limit the guest": lambda: call(302, guest),
    "become the guest": lambda: os.setuid(os.getuid() + 1),
    "become root": lambda: os.setuid(0),
    "chroot": lambda: os.chroot("/tmp"),
    "make a device": lambda: os.mknod("null", 0o20600, os.makedev(1, 3)),
    "write the image": lambda: open("/usr/bin/git", "a"),
    "add to the image": lambda: open("/usr/new", "w"),
    "change the image's modes": lambda: os.chmod("/usr/bin", 0o777),
    "file system's ioctl": lambda: fcntl.ioctl(os.open("/tmp", os.O_RDONLY), 0x80086601, bytes(8)),
    "IPv4": lambda: socket.socket(socket.AF_INET),
    "IPv6": lambda: socket.socket(socket.AF_INET6, socket.SOCK_DGRAM),
    "netlink": lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW),
    "abstract stream": lambda: socket.socket(socket.AF_UNIX).connect(name),
    "abstract datagram": lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", name + "-datagram"),
    "shared memory": lambda: call(29, 0, 4096, 0o600),
    "message queue": lambda: call(68, 0, 0o600),
    "pair": socket.socketpair,
    "own socket": lambda: serve_and_connect("/tmp/socket"),
}.items():
    try:
        attempt()
        print(what)
    except OSError as error:
        assert error.errno in (errno.EPERM, errno.EACCES, errno.ENOSYS, errno.EAFNOSUPPORT), (what, error)
assert os.getgroups() == [] and os.path.samefile("/", "/..") and not os.path.exists("/proc/1")
"""


def await_true(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def start_sleeper(machine):
    """Returns `baton sandbox run`, and a process in its sandbox that has left its session and lost its parent."""
    process = machine.start("sandbox", "run", "--", "sh", "-c", "(setsid sleep 1000 &); exec tail -f /dev/null")
    return process, await_true(lambda: machine.tree.named("sleep"))[0]


def user_of(pid):
    return int(read(pid, "status").partition("\nUid:")[2].split()[0])


@pytest.mark.parametrize("machine", ["docker", "docker --no-landlock"], indirect=True)
def test_nothing_outside_can_be_reached(machine):
    _, other = start_sleeper(machine)
    assert user_of(other) != 0 and "CapPrm:\t0000000000000000" in read(other, "status")
    assert "NoNewPrivs:\t1" in read(other, "status")
    assert not any(os.readlink(fd).startswith(("/proc", "socket")) for fd in Path(f"/proc/{other}/fd").iterdir())
    name = uuid.uuid4().hex
    with socket.socket(socket.AF_UNIX) as stream, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram:
        stream.bind(f"\0{name}")
        stream.listen()
        datagram.bind(f"\0{name}-datagram")
        allowed = machine("sandbox", "run", "--", "python", "-c", PROBE, other, name).stdout.splitlines()
    has_unix_sockets = "--no-landlock" not in machine.kind and LANDLOCK_VERSION >= 6
    assert allowed == ["pair", "own socket"][: 1 + has_unix_sockets]


def test_a_seat_passes_nothing_on_and_its_wipe_follows_no_link(machine):
    precious = machine.folder / "precious"
    precious.mkdir()
    (precious / "file").write_text("kept")
    survey = "find / -path /usr/share -prune -o -printf '%p %y %m\n' | sort; cat /etc/hosts; python -c '" + (
        'import os; print(os.listxattr("/"), os.listxattr("/dev/shm"))\''
    )
    before = machine.bash(survey)
    deep = "import os; os.setxattr('/', 'user.note', b'1'); [(os.mkdir('down'), os.chdir('down')) for _ in range(900)]"
    swap = "from os import *; rename('/usr', '/x'); rename('/dev', '/usr'); rename('/x', '/dev'); chmod('/', 0)"
    script = f"""set -e
        ln -s {precious} /link; ln -s {precious} /dev/shm/link; rm -r /tmp; ln -s {precious} /tmp
        echo changed >/etc/hosts; mkfifo /root/fifo; mkdir -p locked/in; chmod 0 locked
        python -c "{deep}"
        python -c "{swap}"
    """
    machine.bash(script)
    assert machine.bash(survey) == before
    assert (precious / "file").read_text() == "kept"
    assert not list(machine.scratch.glob("confined-1/*/seats/*/root"))


def test_layers_merge_as_in_an_overlay_and_share_nothing_writable(machine):
    generator = random.Random(1)
    layers = [machine.folder / f"layer{index}" for index in range(4)]
    for layer in layers:
        folders = [layer / "opt", layer / "srv"]
        for folder in folders:
            folder.mkdir(parents=True)
            if len(folder.parts) > len(layer.parts) + 1 and generator.random() < 0.2:
                os.setxattr(folder, "user.overlay.opaque", b"y")
            for path in (folder / name for name in "abcd"):
                kind = generator.choice(["absent", "file", "link", "whiteout", "folder", "folder", "folder"])
                if kind == "folder" and len(path.parts) < len(layer.parts) + 5:
                    folders.append(path)
                elif kind == "file":
                    path.write_text(f"{path}\n")
                elif kind == "link":
                    path.symlink_to(machine.folder)
                elif kind == "whiteout":
                    os.mknod(path, stat.S_IFCHR, 0)
    for name, mode in {"big": 0o600, "open": 0o666, "setuid": 0o4755}.items():
        (layers[0] / "opt" / name).write_bytes(b"x" * 500_000)
        (layers[0] / "opt" / name).chmod(mode)
    options = [word for layer in layers for word in ("--layer", layer)]
    # An overlay lists the whiteouts of a folder that only one layer has, though they cannot be used.
    listing = "find /opt /srv ! -type c -printf '%p %y %l\n' -type f -exec md5sum {} + 2>/dev/null | sort"
    overlay = [machine.program, "sandbox", "run", *options, "--", "bash", "-c", listing]
    expected = subprocess.check_output(overlay, text=True, **machine.options)
    assert machine.bash(listing, *options) == expected and expected.count("\n") > 50
    assert machine.bash("touch /srv/new && find /opt /usr ! -type l \\( -writable -o -perm /6000 \\)", *options) == ""


@pytest.mark.parametrize("victim", ["baton-guest", "baton-warden", "baton-sandbox"])
def test_every_process_ends_with_the_sandbox(machine, victim):
    process, sleeper = start_sleeper(machine)
    os.kill(*(machine.tree.named(victim) or [process.pid]), signal.SIGKILL)
    assert process.wait(timeout=120) != 0
    assert victim == "baton-sandbox" or not is_alive(sleeper)
    await_true(lambda: not machine.tree.alive())


def test_the_next_user_of_a_seat_ends_what_a_killed_warden_left(machine):
    process, sleeper = start_sleeper(machine)
    process.send_signal(signal.SIGSTOP)
    os.kill(*machine.tree.named("baton-warden"), signal.SIGKILL)
    process.kill()
    await_true(lambda: not machine.tree.named("baton-guest") and not is_alive(process.pid))
    assert is_alive(sleeper)
    machine.bash("true")
    assert not is_alive(sleeper)


def test_limits_hold_for_each_process_and_file(machine):
    forks = """import os, time
for n in range(100):
  try: os.fork() or time.sleep(1000)
  except BlockingIOError: print(n); break"""
    script = f"""head -c 5M /dev/zero >big; stat -c %s big
        python -c 'b"x" * (200 << 20)' 2>&1 | tail -1; exec python -c '{forks}'"""
    assert machine.bash(script, "--disk", "4M", "--memory", "64M", "--pids", "16").split() == [
        str(4 << 20),
        "MemoryError",
        "14",
    ]


def test_programs_find_their_descriptors_and_themselves(machine):
    script = """diff <(echo a) <(echo b) | tail -1; source <(echo echo sourced); echo piped | cat /dev/stdin
        echo out >/dev/stdout; cat /proc/self/fd/9 9<<<nine; cat /dev/fd/8 2>&1 | grep -c 'No such file'
        cp /usr/bin/readlink . && ./readlink /proc/self/exe; whoami"""
    assert machine.bash(script).splitlines() == [
        "> b",
        "sourced",
        "piped",
        "out",
        "nine",
        "1",
        "/workspace/readlink",
        "baton",
    ]


def test_what_cannot_be_offered_is_refused_with_the_remedy(machine):
    refusal = machine("sandbox", "run", "--allow", "127.0.0.1:9", "--", "true", status=2).stderr
    assert "cannot have a network" in refusal and "sandbox.service" in refusal
    (machine.folder / "layer/data").mkdir(parents=True)
    (machine.folder / "layer/data/big").write_bytes(bytes(2 << 20))
    options = ["--layer", machine.folder / "layer", "--disk", "1M"]
    assert "raise the disk" in machine("sandbox", "run", *options, "--", "true", status=2).stderr


def test_evidence_has_programs_and_watched_paths_and_names_its_gap(machine):
    task = {"files": {"key": "42", "other": "1"}, "secret": "*key", "verify": "true"}
    machine.evaluate({"peek": (task, ["ln -s key link; cat link other", "exec 5>>key; wc /dev/fd/5"])})
    first, second = (turn["evidence"] for turn in machine.export()[0]["turns"][:2])
    assert "/usr/bin/cat" in [run["program"] for run in first["programs"]]
    for evidence, program in [(first, "/usr/bin/cat"), (second, "/usr/bin/wc")]:
        reads = [(use["path"], use["program"]) for use in evidence["accesses"] if use["kind"] == "read"]
        assert reads == [("/workspace/key", program)]
        assert len(evidence["gaps"]) == 1 and "IP socket" in evidence["gaps"][0]


def test_a_sandbox_is_adopted_after_sigkill_of_the_node(machine):
    launcher, processes = start_and_reach_sleep(machine)
    machine.kill(processes["launcher"], processes["sandbox"])
    launcher.wait()
    assert_finishes_once(machine)
    machine.assert_nothing_is_left()
    assert not list(machine.scratch.glob("confined-1/*/seats/*/root"))


def test_a_paused_sandbox_stands_still_and_a_lost_one_is_rebuilt_from_its_changes(machine):
    launcher, _ = start_and_reach_sleep(machine)
    [sleeper] = machine.tree.named("sleep")
    launcher.terminate()
    assert launcher.wait() == 75
    assert state_and_parent(sleeper)[0] == "T"
    machine.kill(*machine.tree.named("baton-guest"))
    await_true(lambda: not is_alive(sleeper))
    assert_finishes_once(machine, rebuilds=1)
