"""What only virtual machines do."""

import contextlib
import hashlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import baton
import pytest

from tests.sandbox.backends import LIMITS, MIB, START_COUNTER, Box, qemus_of, vm_runtime, vm_service
from tests.sandbox.machines import Machine
from tests.sandbox.own_disk import make_disk
from tests.sandbox.service import refusal, wait_until

IDENTITY = "cat /proc/sys/kernel/random/boot_id; head -c 16 /dev/urandom | md5sum"


@pytest.fixture(scope="module")
def disks(tmp_path_factory):
    return tmp_path_factory.mktemp("disks")


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return tmp_path_factory.mktemp("faults")


@pytest.fixture(scope="module")
def service(programs, tmp_path_factory, disks, faults):
    environment = {"BATON_FAULT_POINTS": str(faults)}
    with vm_service(programs, tmp_path_factory, "--disks", disks, environment=environment) as service:
        yield service


@pytest.fixture
def qemus(service):
    yield lambda: qemus_of(service)
    wait_until(lambda: qemus_of(service) == [])


@pytest.fixture
def box(service, qemus):
    with Box(service, "microvm") as box:
        yield box


def paused_blobs(service):
    return [path for path in service.state.glob("**/blobs/paused/**/*") if path.is_file()]


def resident_bytes(qemu):
    return int(Path(f"/proc/{qemu.pid}/status").read_text().split("RssAnon:")[1].split()[0]) << 10


def assert_is_confined_machine(box, qemu):
    """What must hold before a test has a kernel end itself."""
    status = Path(f"/proc/{qemu.pid}/status").read_text()
    assert "Seccomp:\t2" in status and "CapEff:\t0000000000000000" in status and qemu.uids().real != 0
    for namespace in ("user", "pid", "net", "mnt"):
        assert os.readlink(f"/proc/{qemu.pid}/ns/{namespace}") != os.readlink(f"/proc/self/ns/{namespace}")
    assert "baton-sandboxes-" in Path(f"/proc/{qemu.pid}/cgroup").read_text() or os.geteuid() != 0
    assert box.output("cat /sys/class/virtio-ports/*/name") == "baton"


def test_machines_of_one_template_have_their_own_kernel_identity_and_entropy(service, box, qemus):
    assert_is_confined_machine(box, *qemus())
    with Box(service, "microvm") as other:
        assert not set(box.output(IDENTITY).split("\n")) & set(other.output(IDENTITY).split("\n"))
        box.output("echo 77 >/proc/sys/vm/swappiness")
        assert other.output("cat /proc/sys/vm/swappiness") != "77"
    assert abs(int(box.output("date +%s")) - time.time()) < 5
    assert box.output("touch f; chown 5 f; stat -c %u f; cat /proc/1/comm") == "5\nbaton-guest"


@pytest.mark.slow
def test_layers_take_no_memory_of_the_guest_and_freed_memory_goes_back(service, qemus):
    with Box(service, "microvm", limits=LIMITS | {"memory_bytes": 512 * MIB}) as box:
        cached = "awk '/^Cached/ { print $2 }' /proc/meminfo"
        before, read = int(box.output(cached)), int(box.output("cat /usr/lib/x86_64-linux-gnu/*.so* | wc -c"))
        assert read > 30 * MIB and (int(box.output(cached)) - before) << 10 < read / 10
        (qemu,) = qemus()
        box.output("head -c 200M /dev/zero >/dev/shm/held")
        full = resident_bytes(qemu)
        box.output("rm /dev/shm/held")
        wait_until(lambda: resident_bytes(qemu) < full - 150 * MIB)


def test_a_pause_ends_qemu_and_no_process_is_needed_to_go_on(service, box, qemus):
    box.output(f"cd /tmp; kept=1; {START_COUNTER}")
    identity = box.output("cat /proc/sys/kernel/random/boot_id")
    box.pause()
    assert qemus() == [] and paused_blobs(service) and not list(service.state.glob("**/*.disk"))
    image = box.node.Snapshot(sandbox=box.ref).image
    with Box(service, "container", image=image) as files, box.fork() as fork:
        assert fork.count() >= files.count() > 0
    service.kill()
    service.start()
    assert box.output("echo $PWD $kept; cat /proc/sys/kernel/random/boot_id") == f"/tmp 1\n{identity}"
    box.assert_counts_on()
    assert paused_blobs(service) == []


@pytest.mark.parametrize(
    "point", ["node-machine-saved", "node-machine-stored", "node-machine-loaded", "node-exec-frozen"]
)
def test_a_node_may_die_while_it_stores_loads_or_reads_a_machine(service, box, faults, qemus, point):
    box.output(START_COUNTER)
    (faults / point).touch()
    assert refusal(lambda: box.pause() or box.exec("true", record_changes=True)).startswith("UNAVAILABLE")
    service.process.wait()
    service.start()
    if point != "node-exec-frozen":
        wait_until(lambda: qemus() == [] and paused_blobs(service))
    box.assert_counts_on()
    assert box.changes("printf 1 >new")[-1] == "FILE /workspace/new 1"
    assert (len(qemus()), paused_blobs(service)) == (1, [])


def test_a_fork_goes_on_with_the_processes_as_another_machine(service, box):
    box.output(f"kept=1; {START_COUNTER}")
    with box.fork(files=[{"path": b"/workspace/extra", "content": b"2"}]) as fork:
        assert fork.output("echo $kept $(cat extra)") == "1 2"
        fork.assert_counts_on()
        assert not set(box.output(IDENTITY).split("\n")) & set(fork.output(IDENTITY).split("\n"))
    box.assert_counts_on()
    assert box.exec("cat extra").exit_code == 1
    with Box(service, "container") as container:
        assert "only the backends microvm and vm" in refusal(container.fork)


def test_a_damaged_pause_or_a_killed_qemu_is_our_loss(service, box, qemus):
    box.pause()
    max(paused_blobs(service), key=lambda path: path.stat().st_size).write_bytes(b"damaged")
    assert refusal(box.exec, script="true").startswith("NOT_FOUND")
    assert paused_blobs(service) == []
    for how in (signal.SIGKILL, signal.SIGTERM):
        with Box(service, "microvm") as other, ThreadPoolExecutor() as pool:
            waiting = pool.submit(refusal, other.exec, script="sleep 50", record_changes=True)
            qemus()[0].send_signal(how)
            assert waiting.result().startswith("NOT_FOUND")


@pytest.mark.parametrize(
    ("backend", "script"),
    [
        ("microvm", "echo c >/proc/sysrq-trigger"),
        ("microvm", "echo b >/proc/sysrq-trigger"),
        ("vm", "echo o >/proc/sysrq-trigger; sleep 50"),
        ("vm", "python -c 'import ctypes; ctypes.CDLL(None).reboot(0xCDEF0123)'"),  # Halt.
        ("vm", "pkill -9 -o baton-guest; sleep 50"),
    ],
)
def test_a_machine_that_ends_itself_has_crashed_and_harms_no_other(service, qemus, backend, script):
    with Box(service, backend) as doomed:
        assert_is_confined_machine(doomed, *qemus())
        with Box(service, "microvm") as neighbour:
            neighbour.output(START_COUNTER)
            result = doomed.exec(f"getent hosts tried.invalid; {script}", record_changes=True, timeout_seconds=20)
            assert (result.environment_crashed, result.timed_out) == (True, False)
            assert [one.address for one in result.evidence.refused_connections] == [b"tried.invalid"]
            assert doomed.exec("true").environment_crashed
            neighbour.assert_counts_on()
            assert len(qemus()) == 1


@pytest.mark.parametrize("node_saw_it", [False, True])
def test_a_crash_between_commands_stays_the_agents_under_the_next_node(service, box, qemus, node_saw_it):
    assert_is_confined_machine(box, *qemus())
    box.output("(sleep 0.5; echo c >/proc/sysrq-trigger) &")
    if node_saw_it:
        wait_until(lambda: qemus() == [])
    service.kill()
    time.sleep(0 if node_saw_it else 1)
    service.start()
    assert box.exec("sleep 50").environment_crashed


def test_a_command_that_fails_after_a_pause_closed_its_connections_is_not_scored(service, qemus):
    with Box(service, "microvm", network={"allow": ["127.0.0.1:9"]}) as box, ThreadPoolExecutor() as pool:
        script = "touch began; until [[ -e go ]]; do sleep 0.05; done; false"
        waiting = pool.submit(refusal, box.exec, script=script, record_changes=True)
        with baton.Client(service.url, service.key) as python:
            wait_until(lambda: python.get(box.id).files.exists("began"))
            box.pause()
            python.get(box.id).files.write("go", "")
        assert waiting.result().startswith("NOT_FOUND: the command failed after a restart of the node or a pause")


def test_a_service_chooses_the_backend_and_bounds_disks(programs, tmp_path_factory):
    with vm_service(programs, tmp_path_factory, "--backend", "microvm", "--max-disk", "32M") as service:
        with Box(service, "", limits=LIMITS | {"disk_bytes": 0}) as box:
            spec = box.node.Update(sandbox=box.ref).spec
            assert (spec.backend, spec.limits.disk_bytes) == ("microvm", 32 * MIB)
        assert "grants at most" in refusal(lambda: Box(service, "", limits={"disk_bytes": 33 * MIB}))
        assert "offers no disks" in refusal(lambda: Box(service, "vm", disk="/etc/passwd"))


def test_the_host_reads_changes_and_refusals_for_itself(box):
    # Written to the disk behind the back of the overlay, and so of anything that watches it.
    behind = "import ctypes; assert ctypes.CDLL(None).mount(b'/dev/vda', b'/dev/shm', b'ext4', 0, None) == 0"
    assert "FILE /workspace/hidden 1" in box.changes(f'python -c "{behind}"; printf 1 >/dev/shm/upper/workspace/hidden')
    # The guest sees this one refused, and the host nothing.
    assert list(box.exec(": </dev/udp/198.19.0.9/9", record_changes=True).evidence.refused_connections) == []


def test_the_backend_vm_starts_the_images_init(service):
    files = [{"path": b"/usr/sbin/init", "content": b"#!/bin/bash\necho $$ >/started\nexec sleep 999\n", "mode": 0o755}]
    with Box(service, "container", files=files) as maker:
        image = maker.node.Snapshot(sandbox=maker.ref).image
    with Box(service, "vm", image=image) as box:
        assert box.output("until [[ $(</proc/1/comm) == sleep ]]; do sleep 0.1; done; cat /started") == "1"
        assert not box.exec("true").background_processes


@pytest.mark.slow
def test_a_users_disk_boots_with_its_own_init_and_is_never_written(programs, service, disks, tmp_path, qemus):
    disk = disks / "system.qcow2"
    make_disk(programs, tmp_path / "work", disk)
    digest = hashlib.sha256(disk.read_bytes()).digest()
    with Box(service, "vm", disk="/elsewhere/system.qcow2") as box:
        assert (
            box.output("hostname; cat /proc/1/comm from-disk; pgrep -cf 'sleep 99999[9]'")
            == "own-system\ninit\nshipped\n1"
        )
        script = "echo kept >/etc/note; rm from-disk; printf 1 >new"
        assert box.changes(script) == ["DELETED /workspace/from-disk", "FILE /workspace/new 1"]
        assert list(box.exec(START_COUNTER, record_changes=True).unrecorded_paths) == [b"/"]
        assert box.exec("sleep 50", timeout_seconds=0.5).timed_out
        box.pause()
        with box.fork() as fork:
            fork.assert_counts_on()
            assert (
                fork.output("echo 3 >/proc/sys/vm/drop_caches; cat /etc/note; pgrep -cf 'sleep 99999[9]'") == "kept\n1"
            )
        assert "no image to store" in refusal(box.node.Snapshot, sandbox=box.ref)
    assert hashlib.sha256(disk.read_bytes()).digest() == digest


def test_a_disk_that_cannot_serve_is_refused_by_name(service, disks, qemus):
    (disks / "text").write_text("hello\n" * 200)
    (disks / "backed").write_bytes((b"QFI\xfb\0\0\0\3" + (512).to_bytes(8)).ljust(1024, b"\0"))
    # Its boot sector gives up at once, by the BIOS's interrupt 0x18.
    (disks / "empty").write_bytes((b"\xcd\x18".ljust(510, b"\0") + b"\x55\xaa").ljust(MIB, b"\0"))
    for name, cause in {
        "absent": "No such file",
        "text": "neither qcow2",
        "backed": "backing file",
        "empty": "did not boot",
    }.items():
        message = refusal(lambda name=name: Box(service, "vm", disk=name))
        assert message.startswith("INVALID_ARGUMENT") and str(disks / name) in message and cause in message
    assert "needs the backend vm" in refusal(lambda: Box(service, "microvm", disk="text"))


@pytest.mark.slow
def test_an_ordinary_user_without_kvm_or_cgroups_gets_emulation_and_a_warning(programs, tmp_path):
    runtime = Path(vm_runtime(programs))
    with contextlib.closing(Machine(programs, tmp_path, tmp_path / "scratch", "cluster")) as machine:
        machine.shown.append(runtime)
        result = machine(
            "sandbox", "run", "--backend", "microvm", "--", "sh", "-c", "cat /sys/class/virtio-ports/*/name"
        )
    assert result.stdout == "baton\n" and "emulated" in result.stderr and "/dev/kvm" in result.stderr
