"""Jobs whose workers have several ranks."""

import json
import os
from pathlib import Path

from tests.jobs import counting
from tests.jobs.process_tree import is_alive, read

LISTENING = "0A"
LOOPBACK = "0100007F"


def ranks_of(baton, role):
    """The live processes of that role, by rank."""
    ranks = {}
    for process in baton.status()["processes"]:
        argv = (read(process["pid"], "cmdline") or "").split("\0")
        if "--rank" in argv and argv[argv.index("--roles") + 1] == role:
            ranks[int(argv[argv.index("--rank") + 1])] = process["pid"]
    return ranks


def listening_addresses(pid):
    sockets = {os.path.realpath(descriptor).rpartition("/")[2] for descriptor in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for table in ("net/tcp", "net/tcp6") for line in (read(pid, table) or "").splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == LISTENING and f"socket:[{row[9]}]" in sockets}


def shards_of_the_model(baton):
    return set(json.loads((baton.run / "model/model.safetensors.index.json").read_text())["weight_map"].values())


def test_a_job_survives_killed_ranks_and_resumes_at_another_world_size(baton, counting_model):
    settings = ["trainer.ranks=2", "worker.ranks=2", "train.steps=1000", "train.max_staleness=0"]
    launcher = baton.start(*counting.training_job(baton, counting_model, *settings))
    baton.wait_for_steps(1)
    victims = {"trainer": 1, "inference": 1}
    for role, rank in victims.items():
        ranks = ranks_of(baton, role)
        assert [listening_addresses(pid) for pid in ranks.values()] == [{LOOPBACK}] * 2
        baton.kill(ranks[rank])
        baton.wait_until(lambda ranks=ranks: not any(map(is_alive, ranks.values())))
        baton.wait_for_steps(len(baton.metrics()) + 2)

    status = baton.json("preempt", baton.run)
    assert launcher.wait() == 75
    assert len(shards_of_the_model(baton)) == 2
    seen = baton.export()
    settings = [
        "trainer.ranks=3",
        "trainer.expert_parallel=false",
        "worker.ranks=1",
        f"train.steps={status['step'] + 2}",
    ]
    baton("resume", baton.run, *baton.overrides(*settings))
    counting.assert_finished_soundly(baton, seen)
    assert len(shards_of_the_model(baton)) == 3
    assert all(line["logprob_gap_max"] < 1e-3 for line in baton.metrics())
