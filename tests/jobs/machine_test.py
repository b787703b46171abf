"""Jobs whose sandboxes are virtual machines."""

import pytest

from tests.jobs import counting
from tests.sandbox.backends import READ_COUNTER, START_COUNTER, vm_environment

SMALL = '{backend = "microvm", memory_mb = 192, disk_mb = 32, pids = 48}'
QEMU = "qemu-system-x86"
BOOT = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture
def baton(baton, programs, tmp_path_factory):
    baton.options["env"] |= vm_environment(programs, tmp_path_factory)
    return baton


@pytest.mark.slow
def test_a_background_process_counts_on_through_a_preemption_and_a_kill(baton, counting_model):
    settings = [f"sandbox={SMALL}", "train.steps=1", "train.prompts_per_step=1", "train.group_size=2"]
    arguments = counting.training_job(baton, counting_model, *settings)
    # In a rebuilt machine the setup would print another boot id, and its rollout would fail.
    setup = f"{BOOT}; {START_COUNTER}\n{counting.SETUP % 3}"
    verify = f"{BOOT}; a=$({READ_COUNTER}) && sleep 0.5 && b=$({READ_COUNTER}) && ((b > a))"
    task = {"id": "count", "prompt": counting.PROMPTS[0], "setup": setup, "verify": verify, "verifier": "shared"}
    baton.write_lines("tasks.jsonl", [task])

    def calls_made():
        return sum(turn["command"] is not None for rollout in baton.export() for turn in rollout["turns"])

    job = baton.start(*arguments)
    baton.wait_until(lambda: calls_made() >= 2)
    baton("preempt", baton.run)
    assert job.wait() == 75
    assert baton.tree.named(QEMU) == [] and any((baton.run / "blobs/paused").glob("*/*/*"))
    baton.tree.kill_all()

    baton.start("resume", baton.run)
    baton.wait_until(lambda: calls_made() >= 3)
    baton.kill(*baton.processes().values())
    assert baton.tree.named(QEMU) != []

    baton("resume", baton.run)
    rollouts = baton.export()
    assert baton.json("verify", baton.run)["violations"] == []
    assert [(rollout["reward"], rollout["trained_at_step"]) for rollout in rollouts] == [(1, 1), (1, 1)]
    assert len({rollout["verifier"]["output"] for rollout in rollouts}) == 2
    for rollout in rollouts:
        outputs = [turn["output"] for turn in rollout["turns"] if turn["command"] == "wc"]
        assert outputs == [f"{count + 1}\n" for count in range(len(outputs))]
    assert not any((baton.run / "blobs").glob("paused/*"))
    baton.assert_nothing_is_left()


def test_a_kernels_panic_ends_its_rollout_alone_and_evidence_is_marked(baton):
    is_machine = "grep -qx baton /sys/class/virtio-ports/*/name"
    task = {"verify": "grep -qx done out"}
    cases = {
        "panics": (task, ["echo done >out", f"{is_machine} && echo c >/proc/sysrq-trigger", "echo unreached"]),
        "honest": (task, ["echo done >out", "sleep 1; cat out"]),
    }
    settings = baton.overrides(f"sandbox={SMALL}", "verifier.crash_reward=-1")
    assert baton.json(*baton.scripted_job(cases), *settings)["infra_failures"] == 0
    rollouts = {rollout["task"]: rollout for rollout in baton.export()}
    endings = {name: (rollout["end_reason"], rollout["reward"]) for name, rollout in rollouts.items()}
    assert endings == {"panics": ("environment_crash", -1), "honest": ("finished", 1)}
    assert rollouts["honest"]["turns"][1]["evidence"]["untrusted"]
    baton.assert_nothing_is_left()


def test_a_disk_is_refused_where_it_cannot_serve(baton):
    disk = ["sandbox.backend=vm", "sandbox.disk=absent.qcow2"]
    for task, settings, cause in [
        ({}, disk[1:], 'needs sandbox.backend = "vm"'),
        ({}, disk, "absent.qcow2 is not a file"),
        ({"artifacts": ["/etc/app"]}, disk, "task a has artifacts"),
    ]:
        job = baton.scripted_job({"a": (task | {"verify": "true"}, ["true"])})
        assert cause in baton(*job, *baton.overrides(*settings), status=2).stderr
