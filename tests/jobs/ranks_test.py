"""Jobs whose workers have several ranks."""

import json
import os
import random
import time
from pathlib import Path

import pytest

from tests.jobs import counting
from tests.jobs.process_tree import is_alive, read

LISTENING = "0A"
LOOPBACK = "0100007F"


def ranks_of(baton, role):
    """The live processes of that role, by rank."""
    ranks = {}
    for process in baton.status()["processes"]:
        argv = read(process["pid"], "cmdline").split("\0")
        if "--rank" in argv and argv[argv.index("--roles") + 1] == role:
            ranks[int(argv[argv.index("--rank") + 1])] = process["pid"]
    return ranks


def listening_addresses(pid):
    sockets = {os.path.realpath(descriptor).rpartition("/")[2] for descriptor in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for table in ("net/tcp", "net/tcp6") for line in read(pid, table).splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == LISTENING and f"socket:[{row[9]}]" in sockets}


def shards_of_the_model(baton):
    return set(json.loads((baton.run / "model/model.safetensors.index.json").read_text())["weight_map"].values())


def test_a_job_survives_killed_ranks_and_resumes_at_another_world_size(baton, counting_model):
    settings = ["trainer.ranks=2", "worker.ranks=2", "train.steps=1000", "train.max_staleness=0"]
    launcher = baton.start(*counting.training_job(baton, counting_model, *settings))
    baton.wait_for_steps(1)
    for role in ["trainer", "inference"]:
        ranks = ranks_of(baton, role)
        assert [listening_addresses(pid) for pid in ranks.values()] == [{LOOPBACK}] * 2
        baton.kill(ranks[1])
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


def test_transformers_loads_a_sharded_checkpoint(baton):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    base = baton.folder / "base"
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "moe_intermediate_size": 16}
    experts = {"num_experts": 4, "num_experts_per_tok": 2}
    AutoConfig.for_model("qwen3_moe", vocab_size=388, **sizes, **experts).save_pretrained(base)
    (base / "tokenizer.json").write_bytes((baton.examples / "quickstart/model/tokenizer.json").read_bytes())
    folder = counting.teach(baton, base, "trainer.ranks=2", "warm_start.steps=3")
    assert len(shards_of_the_model(baton)) == 2

    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    ids = torch.arange(5, 45)
    expected = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    scores = baton.json("model", "score", folder, "--ids", ",".join(map(str, ids.tolist())))
    assert scores["logprobs"] == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.slow
def test_ranks_killed_at_random_instants_change_no_bit(baton, counting_model):
    settings = [
        "trainer.ranks=3",
        "worker.ranks=2",
        "deterministic=true",
        "launcher.max_restarts=1000",
        "train.steps=30",
    ]
    job = counting.training_job(baton, counting_model, *settings)
    log = baton.folder / "log"
    launcher = baton.start(*job, log=log)
    baton.wait_for_steps(1)
    dice = random.Random(int(os.environ.get("BATON_SEED", "0")))
    for _ in range(30):
        time.sleep(dice.expovariate(0.5))
        if launcher.poll() is None and (ranks := ranks_of(baton, dice.choice(["trainer", "inference"]))):
            baton.kill(dice.choice(list(ranks.values())))
    assert launcher.wait() == 0
    counting.assert_finished_soundly(baton)
    deaths = [line for line in log.read_text().splitlines() if "starting another" in line]
    assert deaths and [line for line in deaths if "got signal 9" not in line] == []

    unbroken = baton.folder / "unbroken"
    baton(*(unbroken if word == baton.run else word for word in job))
    for shard in shards_of_the_model(baton):
        assert (baton.run / "model" / shard).read_bytes() == (unbroken / "model" / shard).read_bytes()
