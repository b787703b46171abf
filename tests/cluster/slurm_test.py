"""Jobs on a real Slurm."""

import contextlib
import json
import os
import signal

import pytest

from tests.cluster.slurm import Slurm, wait_for
from tests.jobs import counting
from tests.jobs.command import gate

WORKERS = ["inference-0", "trainer"]
ON_SLURM = ["launcher.kind=slurm", "launcher.interface=lo", "launcher.coordinator.partition=durable"]
GATED = {"a": ({"verify": "[[ $(<log) == $'one\\ntwo' ]]"}, ["echo one >> log", f"{gate(1)}; echo two >> log"])}


@pytest.fixture
def slurm(baton):
    with contextlib.closing(Slurm()) as slurm:
        slurm.start()
        baton.environment |= slurm.variables
        baton.tree.waited_elsewhere |= {daemon.pid for daemon in slurm.daemons}
        yield slurm
        print(baton.logs())
    baton.environment["PATH"] = os.environ["PATH"]  # Its commands would now wait a minute for an answer.


def assert_finishes(baton, slurm, follower, seen):
    assert follower.wait(300) == 0
    wait_for(lambda: not slurm.jobs())
    slurm.close()
    counting.assert_finished_soundly(baton, seen)


def test_an_urgent_job_preempts_the_workers_twice_and_the_run_finishes(baton, slurm, counting_model):
    settings = [*ON_SLURM, "worker.placement=apart", "train.steps=9", "train.checkpoint_every=0"]
    follower = baton.start(
        *counting.training_job(baton, counting_model, *settings, seconds=0.4), log=baton.folder / "log"
    )
    for preemptions in [1, 2]:
        baton.wait_for_steps(len(baton.metrics()) + 1)
        with slurm.urgent_job(cpus=3):
            status = baton.status()
            assert status["state"] == "running" and status["checkpoints"][-1]["step"] == status["step"] < 9
            assert {role["name"] for role in status["roles"] if not role["running"]} == set(WORKERS)
            assert {process["role"] for process in status["processes"]} == {"launcher", "coordinator", "sandbox"}
            restarts = {role: int(slurm.field(id, "Restarts")) for role, (id, _) in slurm.jobs().items()}
            assert restarts == {"urgent": 0, "coordinator": 0} | dict.fromkeys(WORKERS, preemptions)
            seen = baton.export()
    assert_finishes(baton, slurm, follower, seen)
    progress = (baton.folder / "log").read_text()
    assert "step 9" in progress and "redoing" not in progress


def test_a_login_node_steers_a_run_whose_roles_requeue_themselves(baton, slurm):
    job = [*baton.scripted_job(GATED), *baton.overrides(*ON_SLURM)]
    baton.environment |= {"SBATCH_PARTITION": "spot", "SBATCH_JOB_NAME": "mine"}
    with slurm.urgent_job(cpus=4):
        assert baton.json(*job, "--detach")["state"] == "running"
        assert "already running" in baton("resume", baton.run, status=2).stderr
        assert slurm.field(slurm.jobs()["coordinator"][0], "Partition") == "durable"
        status = baton.json("preempt", baton.run)
        assert (status["state"], status["roles"]) == ("preempted", [])
        assert list(slurm.jobs()) == ["urgent"]

    follower = baton.start("resume", baton.run)
    (first,) = baton.wait_at_gate(1)
    id, _ = slurm.jobs()["coordinator"]
    slurm("scancel", "--batch", "--signal=TERM", id)  # What Slurm sends before the time limit.
    wait_for(lambda: slurm.states("coordinator") == {"PENDING"})
    assert baton.status()["state"] == "running"
    wait_for(lambda: baton.wait_at_gate(1) != [first])

    follower.send_signal(signal.SIGINT)
    assert follower.wait(300) == 75 and baton.status()["state"] == "preempted"
    wait_for(lambda: not slurm.jobs() and not baton.tree.named("sleep"))

    follower = baton.start("resume", baton.run, "--launcher", "local")
    baton.open_gate(1)
    assert follower.wait(300) == 0
    assert [rollout["reward"] for rollout in baton.export()] == [1]


def test_what_slurm_refuses_is_told_and_can_be_put_right(baton, slurm):
    job = baton.scripted_job({"a": ({"verify": "test -e made"}, ["touch made"])})
    baton.run = job[-1] = baton.folder / "it's 100%j $HOME"
    refusal = baton(*job, *baton.overrides(*ON_SLURM, "launcher.coordinator.partition=absent"), status=1).stderr
    assert "cannot submit coordinator" in refusal and "invalid partition" in refusal.lower()
    result = baton("resume", baton.run, "--set", "launcher.coordinator.partition=durable", "--json")
    assert json.loads(result.stdout)["mean_reward"] == 1
    assert "job.log" in (baton.run / "cluster/logs/coordinator.log").read_text()


def test_a_role_that_is_lost_is_named_and_not_awaited_for_ever(baton, slurm):
    settings = [*ON_SLURM, "launcher.sandbox_nodes=1", "launcher.sandbox.sbatch=['--hold']", "worker.wait_seconds=1"]
    baton(*baton.scripted_job(GATED), *baton.overrides(*settings, "launcher.coordinator.sbatch=['--hold']"), "--detach")
    slurm("scancel", slurm.jobs()["sandbox-0"][0])
    assert ["is gone" in role["detail"] for role in baton.status()["roles"]] == [False, True]
    slurm("scontrol", "release", slurm.jobs()["coordinator"][0])
    wait_for(lambda: not slurm.jobs())
    assert baton.status()["state"] == "preempted"


@pytest.mark.slow
def test_the_coordinator_and_a_sandbox_node_outlive_their_time_limit(baton, slurm):
    settings = [*ON_SLURM, "launcher.sandbox_nodes=1", "launcher.sandbox.partition=durable"]
    settings += ["launcher.sandbox.time='1:00:00'", "launcher.coordinator.time='1:00:00'"]
    follower = baton.start(*baton.scripted_job(GATED), *baton.overrides(*settings))
    (first,) = baton.wait_at_gate(1)

    def reach_limit(role):
        id, _ = slurm.jobs()[role]
        slurm("scontrol", "update", f"JobId={id}", "TimeLimit=1:00")
        wait_for(lambda: slurm.states(role) == {"PENDING"})
        slurm("scontrol", "update", f"JobId={id}", "TimeLimit=1:00:00")
        wait_for(lambda: slurm.states(role) == {"RUNNING"})

    reach_limit("coordinator")
    wait_for(lambda: "coordinator" in baton.processes())
    assert baton.wait_at_gate(1) == [first]
    reach_limit("sandbox-0")
    wait_for(lambda: baton.wait_at_gate(1) != [first])
    baton.open_gate(1)
    assert follower.wait(300) == 0
    assert [(rollout["reward"], rollout["sandbox_rebuilds"]) for rollout in baton.export()] == [(1, 1)]


@pytest.mark.slow
def test_ranks_are_requeued_together_and_with_no_grace(baton, slurm, counting_model):
    settings = [*ON_SLURM, "trainer.ranks=2", "train.steps=9"]
    follower = baton.start(*counting.training_job(baton, counting_model, *settings, seconds=0.2))
    baton.wait_for_steps(2)
    seen = baton.export()
    slurm("scontrol", "requeue", slurm.jobs()["trainer"][0])
    assert_finishes(baton, slurm, follower, seen)


@pytest.mark.slow
def test_a_follower_notices_that_the_coordinator_was_cancelled(baton, slurm):
    follower = baton.start(*baton.scripted_job(GATED), *baton.overrides(*ON_SLURM), log=baton.folder / "log")
    baton.wait_at_gate(1)
    slurm("scancel", slurm.jobs()["coordinator"][0])
    assert follower.wait(300) == 1 and not slurm.jobs()
    assert "`baton resume` continues" in (baton.folder / "log").read_text()
