"""Power loss, full disks and damaged files."""

import contextlib
import fcntl
import os
import random
import shutil
import struct
import subprocess
import time
from pathlib import Path

import pytest

from tests.jobs import chaos, counting

# From the kernel's ext4.h: stop the file system at once, and write nothing more, not even its journal.
EXT4_IOC_SHUTDOWN = 0x8004587D
EXT4_GOING_FLAGS_NOLOGFLUSH = 2


class Disk:
    """A file system of the test's own, which holds the run."""

    def __init__(self, baton, *mount_arguments):
        self.baton = baton
        self.folder = baton.folder / "disk"
        self.folder.mkdir()
        self.mount_command = ["mount", *mount_arguments, self.folder]
        if subprocess.run(self.mount_command).returncode != 0:
            pytest.skip("this user cannot mount a file system")
        baton.run = self.folder / "run"

    def cut_power(self):
        assert self.folder.is_mount()
        descriptor = os.open(self.folder, os.O_RDONLY)
        fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", EXT4_GOING_FLAGS_NOLOGFLUSH))
        os.close(descriptor)
        self.baton.tree.kill_all()
        # A killed process's other threads may hold its files a moment longer.
        deadline = time.monotonic() + 30
        while subprocess.run(["umount", self.folder]).returncode != 0:
            assert time.monotonic() < deadline
        # Another test's mount namespace may keep the dead file system alive, and the same file would rejoin it.
        image = self.mount_command[-2]
        subprocess.run(["cp", "--sparse=always", image, f"{image}.new"], check=True)
        os.replace(f"{image}.new", image)
        subprocess.run(self.mount_command, check=True)

    def fill(self):
        assert self.folder.is_mount()
        with contextlib.suppress(OSError), open(self.folder / "ballast", "wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 16))

    def close(self):
        self.baton.tree.kill_all()
        self.baton("stop", self.baton.run, status=None)
        subprocess.run(["umount", "--lazy", self.folder], check=True)


@pytest.fixture
def ext4(baton):
    image = baton.folder / "disk.img"
    if not (mkfs := shutil.which("mkfs.ext4", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("mkfs.ext4 is not installed")
    subprocess.run([mkfs, "-q", image, "256M"], check=True)
    with contextlib.closing(Disk(baton, "-o", "loop,commit=600,noauto_da_alloc", image)) as disk:
        yield disk


@pytest.fixture
def small_disk(baton):
    with contextlib.closing(Disk(baton, "-t", "tmpfs", "-o", "size=64M", "tmpfs")) as disk:
        yield disk


@pytest.mark.parametrize("cuts", [4, pytest.param(40, marks=pytest.mark.slow)])
def test_power_loss(baton, counting_model, ext4, cuts):
    monkey = chaos.Chaos(baton, random.Random(cuts))
    job = counting.training_job(baton, counting_model, f"train.steps={2 * cuts}", "train.max_staleness=1")
    seen = []
    for _ in range(cuts):
        monkey.launcher = baton.start(*(["resume", baton.run] if seen else job))
        baton.wait_until(monkey.commits)
        monkey.wait_for_a_random_instant(30)
        seen = monkey.look(seen)
        # An export syncs the log, so the commits that test the coordinator's own syncs are those after it.
        monkey.wait_for_a_random_instant(30)
        (ext4.folder / "unsynced").write_text("lost")
        acknowledged = monkey.commits()
        ext4.cut_power()
        assert not (ext4.folder / "unsynced").exists() or (ext4.folder / "unsynced").read_text() == ""
        (baton.run / "ledger/COMMITTED").write_text(acknowledged)
        assert baton.json("verify", baton.run, status=None)["violations"] == []
        seen = monkey.look(seen)
    baton("resume", baton.run)
    counting.assert_finished_soundly(baton, seen)
    assert baton.status()["incidents"] == []


@pytest.mark.slow
def test_a_disk_that_fills_under_the_trainer(baton, counting_model, small_disk):
    launcher = baton.start(*counting.training_job(baton, counting_model, "train.steps=8", "launcher.max_restarts=1"))
    baton.wait_for_steps(3)
    small_disk.fill()
    assert launcher.wait() == 1
    seen = baton.export()
    small_disk.fill()
    assert "No space left on device" in baton("resume", baton.run, status=1).stderr
    (small_disk.folder / "ballast").unlink()
    baton("resume", baton.run)
    counting.assert_finished_soundly(baton, seen)


def test_a_disk_that_fills_under_the_ledger_and_the_blobs(baton, small_disk):
    commands = ["wc", "head -c 1500000 /dev/urandom | tee big", "wc"]
    cases = {task["id"]: (task | {"setup": counting.SETUP % 0}, commands) for task in counting.tasks(60)}
    cases = {id: case for id, case in cases.items() if "verifier" not in case[0]}
    job = baton.scripted_job(cases, "max_output_bytes = 2000000\n[rollout]\nmax_in_flight = 2\nmax_retries = 20")
    assert "No space left on device" in baton(*job, status=1).stderr
    subprocess.run(["mount", "-o", "remount,size=512M", small_disk.folder], check=True)
    assert baton.json("verify", baton.run)["ok"]
    assert [row["reward"] is None for row in baton.json("resume", baton.run)["results"]] == [False] * 30
    counting.assert_finished_soundly(baton, failures_allowed=True)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_damaged_checkpoints_are_reported_and_their_steps_give_the_same_weights_again(baton, counting_model):
    baton(*counting.training_job(baton, counting_model, "retention.checkpoints=0"))
    folders = {checkpoint["step"]: Path(checkpoint["path"]) for checkpoint in baton.status()["checkpoints"]}
    weights = (folders[6] / "model.safetensors").read_bytes()
    assert weights != (folders[2] / "model.safetensors").read_bytes()
    seen = baton.export()
    os.truncate(folders[6] / "model.safetensors", len(weights) // 2)
    flip_a_bit(folders[4] / "trainer_state/optimizer.safetensors")
    assert [violation["kind"] for violation in baton.json("verify", baton.run, status=1)["violations"]] == [
        "damage"
    ] * 2
    assert "model.safetensors" in baton("branch", baton.run, "--set", "train.steps=7", status=2).stderr

    assert "redoing 4 recorded steps" in baton("resume", baton.run, "--set", "train.steps=7").stderr
    counting.assert_finished_soundly(baton, seen)
    status = baton.status()
    assert ["model.safetensors" in incident for incident in status["incidents"]] == [True, False]
    (redone,) = [Path(checkpoint["path"]) for checkpoint in status["checkpoints"] if checkpoint["step"] == 6]
    assert (redone / "model.safetensors").read_bytes() == weights


def test_a_damaged_ledger_is_reported_and_never_resumed(baton):
    launcher = baton.start(*baton.scripted_job({"a": ({"verify": "true"}, ["echo unmistakable", "sleep 60"])}))
    baton.wait_until(lambda: any(len(rollout["turns"]) == 2 for rollout in baton.export()))
    baton("preempt", baton.run)
    assert launcher.wait() == 75
    log = max((baton.run / "ledger").glob("*.log"))
    log.write_bytes(log.read_bytes().replace(b"unmistakable", b"unmistakeble"))
    assert "checksum" in baton("resume", baton.run, status=1).stderr
    assert [violation["kind"] for violation in baton.json("verify", baton.run, status=1)["violations"]] == ["damage"]
    baton("stop", baton.run, status=1)
    baton.assert_nothing_is_left()


def test_a_ledger_that_was_cut_short_goes_on_without_the_sandboxes_that_are_ahead_of_it(baton):
    commands = ["wc", "echo unmistakable", "wc", "sleep 1", "wc"]
    baton.start(*baton.scripted_job({"task-0": (next(counting.tasks(1)), commands)}))
    baton.wait_until(lambda: any(len(rollout["turns"]) == 4 for rollout in baton.export()))
    baton("preempt", baton.run)
    log = max((baton.run / "ledger").glob("*.log"))
    os.truncate(log, log.read_bytes().index(b"unmistakable"))
    assert "commits are missing" in baton("verify", baton.run, status=1).stdout
    assert "commits are missing" in baton.json("resume", baton.run, "--set", "sandbox.ttl=99")["incidents"][0]
    counting.assert_finished_soundly(baton)


def test_a_damaged_blob_is_our_failure(baton):
    cases = {"a": ({"verify": "seq 900000 | cmp big"}, ["seq 900000 > big", "sleep 1"])}
    baton.start(*baton.scripted_job(cases))
    baton.wait_until(lambda: any(len(rollout["turns"]) == 2 for rollout in baton.export()))
    baton("stop", baton.run)
    (blob,) = (baton.run / "blobs").glob("*/*")
    flip_a_bit(blob)
    assert "checksum" in baton("verify", baton.run, status=1).stdout
    result = baton.json("resume", baton.run)
    assert (result["mean_reward"], result["infra_failures"]) == (1, 1)
    assert [(r["reward"], r["drop_reason"]) for r in baton.export()] == [(None, "retried"), (1, "evaluation")]
