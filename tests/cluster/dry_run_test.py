"""What would be submitted, and the settings that are refused before anything is."""

import pytest

from tests.jobs import counting
from tests.jobs.command import EXAMPLES


@pytest.fixture
def job(baton):
    return counting.training_job(baton, EXAMPLES / "quickstart/model", "model.init=random")


def scripts(baton, job, *settings):
    """{role: (options, commands)}"""
    text = baton(*job, "--launcher", "slurm", "--dry-run", *baton.overrides(*settings)).stdout
    found = {}
    for script in text.split("#!/bin/bash\n")[1:]:
        options = [line.removeprefix("#SBATCH ") for line in script.splitlines() if line.startswith("#SBATCH ")]
        found[options[0].rpartition(".")[2]] = (set(options), script.rpartition("#SBATCH")[2].partition("\n")[2])
    return found


def test_each_role_gets_its_own_resources_and_nothing_is_made(baton, job):
    trainer = "{partition='spot', account='lab', qos='low', time='1-0', sbatch=['-C h100']"
    trainer += ", devices=1, cpus=3, memory_mb=1000}"
    settings = [f"launcher.trainer={trainer}", "launcher.coordinator.partition=cpu", "launcher.sandbox_nodes=2"]
    found = scripts(baton, job, *settings, "trainer.ranks=4", "worker.count=2", "worker.grace_seconds=30")
    assert list(found) == ["coordinator", "sandbox-0", "sandbox-1", "inference-0", "inference-1", "trainer"]
    assert found["trainer"][0] >= {
        *["--partition=spot", "--account=lab", "--qos=low", "--gpus-per-task=1", "--cpus-per-task=3", "-C h100"],
        *["--mem-per-cpu=334M", "--time=1-0", "--ntasks=4", "--nodes=1", "--requeue", "--signal=TERM@60"],
    }
    assert found["coordinator"][0] >= {"--partition=cpu", "--ntasks=1", "--requeue", "--signal=B:TERM@60"}
    assert not any("gpus" in option or "partition" in option for option in found["inference-1"][0])
    assert f" role {baton.run} inference-1\n" in found["inference-1"][1]
    assert not baton.run.exists()


def test_ranks_leave_their_host_only_on_a_trusted_network(baton, job):
    assert "--nodes=1" not in scripts(baton, job, "trainer.ranks=2", "worker.trust_rank_network=true")["trainer"][0]


def test_the_manual_launcher_lists_a_command_for_each_rank(baton, job):
    described = baton.json(*job, "--launcher", "manual", "--dry-run", "--set", "trainer.ranks=2")
    roles = [line.partition(f"{baton.run} ")[2] for line in described["submission"].splitlines()]
    assert roles == ["coordinator", "inference-0", "trainer --rank 0", "trainer --rank 1"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["launcher.trainer.time=soon"], "launcher.trainer.time"),
        (["launcher.trainer.time='1:2:3:4'"], "launcher.trainer.time"),
        (["launcher.trainer.time='1:2-3'"], "launcher.trainer.time"),
        (["launcher.coordinator.time='1:30'"], "launcher.coordinator.time must be more than 1m50s"),
        (['launcher.trainer.partition="a\\nreboot"'], "launcher.trainer.partition"),
        (['launcher.trainer.account="a --uid=0"'], "launcher.trainer.account"),
        (['launcher.trainer.sbatch=["--hold\\nreboot"]'], "launcher.trainer.sbatch"),
        (["launcher.sandbox_nodes=1", "sandbox.service='http://127.0.0.1:1'"], "set only one"),
        (["launcher.trainer.sbatch=['--hold -Jmine']"], "launcher.trainer.sbatch: with -J"),
        (["launcher.trainer.sbatch=['--signal=USR1']"], "launcher.trainer.sbatch: with --signal"),
        (["trainer.ranks=2", "trainer.external=true"], "trainer.ranks is for Baton's own"),
        (["launcher.kind=local"], "--dry-run needs --launcher"),
    ],
)
def test_unusable_settings_are_refused_by_name(baton, job, settings, cause):
    assert cause in baton(*job, *baton.overrides("launcher.kind=slurm", *settings), "--dry-run", status=2).stderr
    assert not baton.run.exists()
