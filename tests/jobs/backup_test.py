"""A job whose folder is lost goes on from its backup."""

import random
import shutil
import time

import pytest

from tests.jobs import counting
from tests.jobs.command import gate
from tests.sandbox.s3_store_test import server  # noqa: F401

OFTEN = "backup.seconds=0.1"
ONE_TASK = {"a": ({"verify": "test -s big"}, ["seq 30000 > big"])}


def wait_for_backup(baton):
    """Returns an export, once the backup says that it holds all of it."""
    seen, now = baton.export(), time.time()
    baton.wait_until(lambda: (baton.status()["backup"]["time"] or 0) > now)
    return seen


def lose_the_machine(baton):
    """Returns the last export, and leaves `baton.run` naming a folder that does not exist yet."""
    baton.tree.kill_all()
    last = baton.export()
    baton("stop", baton.run)
    shutil.rmtree(baton.run)
    baton.run = baton.run.with_name(baton.run.name + "x")
    return last


def versions(rollouts):
    return {version for rollout in rollouts for version in rollout["weight_versions"] if version}


def epochs(baton):
    return {int(folder.name.split("-")[3].split(".")[0]) for folder in baton.run.glob("checkpoints/*-epoch-*")}


def test_training_survives_the_loss_of_its_folder(baton, counting_model):
    store = baton.folder / "store"
    (baton.fault_points / "before-backup-head").touch()
    baton.start(*counting.training_job(baton, counting_model, "backup.location=store", OFTEN, "train.steps=100000"))
    baton.wait_until(lambda: len(baton.metrics()) >= 3 and baton.status()["checkpoints"])
    safe = wait_for_backup(baton)
    assert "already running" in baton("backup", baton.run, status=2).stderr
    old_epochs = epochs(baton)
    old_versions = versions(lose_the_machine(baton))

    restored = baton.json("restore", store, "--out", baton.run)
    assert restored["state"] == "interrupted" and restored["checkpoints"] and restored["step"] >= 3
    assert baton.json("verify", baton.run)["ok"]
    kept = baton.export()
    baton("resume", baton.run, "--set", f"train.steps={restored['step'] + 2}")
    rollouts = counting.assert_finished_soundly(baton, safe, failures_allowed=True)
    assert {rollout["end_reason"] for rollout in rollouts if rollout["state"] != "finished"} <= {"cancelled"}
    assert min(versions(rollouts) - versions(kept)) > max(old_versions)
    assert max(epochs(baton)) > max(old_epochs) + 1000
    status = baton.status()
    assert status["backup"]["current"] and "restored from a backup" in status["incidents"][0]

    # The finished run comes back whole, from the later of the two backups.
    metrics, weights = baton.metrics(), (baton.run / "model/model.safetensors").read_bytes()
    lose_the_machine(baton)
    assert baton.json("restore", store, "--out", baton.run)["state"] == "finished"
    assert (baton.export(), baton.metrics()) == (rollouts, metrics)
    assert (baton.run / "model/model.safetensors").read_bytes() == weights
    assert baton.json("verify", baton.run)["ok"]


@pytest.mark.slow
def test_a_run_that_is_lost_again_and_again(baton, counting_model):
    dice = random.Random(0)
    settings = ["backup.location=store", OFTEN, "train.steps=100000", "train.checkpoint_every=1"]
    baton.start(*counting.training_job(baton, counting_model, *settings, "retention.checkpoints=1"))
    given = set()
    for _ in range(12):
        kept = versions(baton.wait_until(baton.export))
        baton.wait_until(lambda kept=kept: versions(baton.export()) - kept)
        safe = wait_for_backup(baton)
        time.sleep(dice.random())
        fresh = versions(lose_the_machine(baton)) - kept
        assert not fresh & given
        given |= fresh
        baton("restore", "store", "--out", baton.run)
        assert baton.json("verify", baton.run)["ok"]
        counting.assert_nothing_was_lost(safe, baton.export())
        baton.start("resume", baton.run)
        baton.wait_until(lambda: baton.status()["state"] == "running")
    baton("preempt", baton.run)
    baton("resume", baton.run, "--set", f"train.steps={baton.status()['step'] + 1}")
    counting.assert_finished_soundly(baton, safe, failures_allowed=True)


def test_open_rollouts_get_their_large_files_back(baton):
    commands = ["seq 30000 > big", "echo once >> log", gate("71"), "cat log; wc -l < big"]
    baton.start(*baton.scripted_job({"a": ({"verify": "true"}, commands)}, '[backup]\nlocation="store"\nseconds=0.1'))
    baton.wait_at_gate("71")
    baton.wait_until(lambda: baton.status()["backup"]["current"])
    lose_the_machine(baton)
    baton("restore", "store", "--out", baton.run)
    launcher = baton.start("resume", baton.run)
    baton.open_gate("71")
    assert launcher.wait() == 0
    (rollout,) = baton.export()
    assert (rollout["turns"][3]["output"], rollout["sandbox_rebuilds"]) == ("once\n30000\n", 1)
    assert baton.json("verify", baton.run)["ok"]


def test_a_failing_store_is_reported_and_does_not_stop_the_job(baton):
    (baton.folder / "store").write_text("not a folder")
    result = baton(*baton.scripted_job(ONE_TASK), "--set", "backup.location=store/runs")
    assert result.stderr.count("is falling behind") == 1 and "baton backup" in result.stdout
    status = baton.status()
    assert status["mean_reward"] == 1 and "Not a directory" in status["backup"]["error"]
    assert (status["backup"]["time"], status["backup"]["current"]) == (None, False)
    assert "Not a directory" in baton("backup", baton.run, status=1).stderr

    (baton.folder / "store").unlink()
    assert "there is no backup" in baton("restore", "store/runs", "--out", "new", status=2).stderr
    first = baton.json("backup", baton.run)["backup"]
    assert first["current"] and first["error"] is None
    assert "already holds a run" in baton("restore", "store/runs", "--out", baton.run, status=2).stderr

    # Another run of the same job shares the location, and neither is taken for the other.
    baton("eval", "job.toml", "--out", "second", "--set", "backup.location=store/runs")
    assert first["name"] in baton("restore", "store/runs", "--out", "new", status=2).stderr
    assert "no backup named" in baton("restore", "store/runs", "--out", "new", "--name", "other", status=2).stderr
    assert baton.json("restore", "store/runs", "--out", "new", "--name", first["name"])["mean_reward"] == 1


@pytest.mark.parametrize("location", ["gs://bucket/runs", "s3://"])
def test_a_location_is_a_folder_or_a_bucket(baton, location):
    result = baton(*baton.scripted_job(ONE_TASK), "--set", f"backup.location={location}", status=2)
    assert "backup.location must be a folder or s3://" in result.stderr


@pytest.mark.slow
def test_a_bucket_that_stops_answering_for_a_while(baton, server):  # noqa: F811
    baton.environment |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.ports['-s3.port']}", "no_proxy": "*"}
    baton.environment |= {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "se:cr/et"}
    baton.environment["BATON_STORE_PATIENCE_SECONDS"] = "1"
    location, log = "s3://images/backups", baton.folder / "log"
    job = baton.scripted_job({"a": ({"verify": "test -s big"}, ["seq 30000 > big", gate("72"), gate("73")])})
    baton.start(*job, *baton.overrides(f"backup.location={location}", OFTEN, "agent.command_timeout=600"), log=log)
    baton.wait_at_gate("72")
    baton.wait_until(lambda: baton.status()["backup"]["current"])
    with server.stopped():
        baton.open_gate("72")
        baton.wait_at_gate("73")
        baton.wait_until(lambda: baton.status()["backup"]["error"])
    baton.wait_until(lambda: baton.status()["backup"]["current"] and "has caught up" in log.read_text())
    last = lose_the_machine(baton)
    baton("restore", location, "--out", baton.run)
    assert baton.export() == last
    launcher = baton.start("resume", baton.run)
    baton.open_gate("73")
    assert launcher.wait() == 0 and baton.status()["mean_reward"] == 1 and baton.json("verify", baton.run)["ok"]
