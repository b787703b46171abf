"""Roles that are started by hand."""

import shutil

from tests.cluster.slurm import free_port
from tests.jobs.command import gate


def test_a_copy_of_a_run_shares_neither_its_keys_nor_its_port(baton):
    job = baton.scripted_job({"a": ({"verify": "true"}, [gate(1)])})
    baton(*job, "--set", f"launcher={{kind='manual', interface='lo', port={free_port()}}}", "--detach")
    copy = shutil.copytree(baton.run, baton.folder / "copy")
    coordinator = baton.start("role", baton.run, "coordinator")
    baton.wait_at_gate(1)
    baton("resume", copy, "--detach")
    assert len({(run / "cluster/private/identity.key").read_text() for run in [baton.run, copy]}) == 2
    baton("role", copy, "coordinator", status=1)
    assert "cannot use launcher.port" in baton.json("status", copy)["error"]
    baton.open_gate(1)
    assert coordinator.wait() == 0 and baton.status()["mean_reward"] == 1
