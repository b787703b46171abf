"""TensorBoard's event files and Prometheus metrics, read by those projects' own packages."""

import importlib
import re
import shutil
import socket
import sys
import urllib.request

import pytest

from tests.jobs import counting
from tests.sandbox.clients import clients_folder


@pytest.fixture
def official(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, clients_folder()])
    return importlib.import_module


def scalars(official, folder):
    """{tag: [(step, value)]}, with every event that the files hold."""
    reader = official("tensorboard.backend.event_processing.event_accumulator")
    events = reader.EventAccumulator(str(folder), {reader.SCALARS: 0}, purge_orphaned_data=False).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def as_scalars(lines):
    names = {name for line in lines for name in line if name != "step" and not name.startswith("eval/")}
    return {n: [(line["step"], pytest.approx(line[n], rel=1e-6)) for line in lines if n in line] for n in names}


def scrape(official, log):
    url = re.findall(r"Prometheus metrics are at (http://127\.0\.0\.1:\d+/metrics)", log.read_text())[-1]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as response:
        families = list(official("prometheus_client.parser").text_string_to_metric_families(response.read().decode()))
    assert all(family.documentation and family.type in ("gauge", "counter") for family in families)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_tensorboard_has_each_step_once_whatever_befell_the_job(baton, counting_model, official):
    baton.write_lines("demonstrations.jsonl", counting.demonstrations())
    settings = ["warm_start={path='demonstrations.jsonl', steps=3, batch_size=2}", "eval.holdout=2", "eval.every=2"]
    job = counting.training_job(baton, counting_model, *settings, "train.checkpoint_every=0", "train.steps=2")
    folder = baton.run / "tensorboard"

    def assert_files_match():
        assert scalars(official, folder / "train") == as_scalars(baton.metrics())
        assert scalars(official, folder / "eval") == as_scalars(baton.status()["evaluations"])
        assert [step for step, _ in scalars(official, folder / "warm_start")["loss"]] == [1, 2, 3]

    # The coordinator dies between a step's commit and its event, and the trainer then redoes that step.
    (baton.fault_points / "after-commit-update").touch()
    log = baton(*job).stderr
    assert "redoing" in log and "Prometheus" not in log
    assert_files_match()

    (train,) = (folder / "train").iterdir()
    whole = train.read_bytes()
    train.write_bytes(whole[:-7])
    (evaluations,) = (folder / "eval").iterdir()
    evaluations.write_bytes(evaluations.read_bytes()[:100] + bytes(4000))
    shutil.rmtree(folder / "warm_start")
    baton("resume", baton.run, "--set", "train.steps=4")
    assert_files_match()
    assert train.read_bytes().startswith(whole) and len(baton.metrics()) == 4


def test_a_branch_has_only_its_own_steps(baton, straggled, official):
    baton("branch", straggled.run, "--out", baton.run, "--set", "train.steps=9", "--set", "tasks.0.weight=0")
    assert scalars(official, baton.run / "tensorboard/train") == as_scalars(baton.metrics())
    assert [line["step"] for line in baton.metrics()] == [9]


def test_prometheus_follows_a_running_job(baton, counting_model, official):
    log = baton.folder / "log"
    settings = ["metrics.prometheus_port=0", "metrics.tensorboard=false", "eval.holdout=2", "train.steps=100000"]
    baton.start(*counting.training_job(baton, counting_model, *settings), log=log)
    baton.wait_for_steps(2)
    samples = scrape(official, log)
    assert samples["baton_job_workers", "trainer"] == samples["baton_job_workers", "inference"] == 1

    # With no worker the job stands still, and can be compared with its record.
    baton("preempt", baton.run, "--workers")

    def agrees_with_the_record():
        samples, rollouts = scrape(official, log), baton.export()
        ended = [rollout for rollout in rollouts if rollout["state"] != "running"]
        expected = {
            ("baton_job_workers", "trainer"): 0,
            ("baton_job_step",): len(baton.metrics()),
            ("baton_job_rollouts_started_total",): len(rollouts),
            ("baton_job_rollouts_in_flight",): len(rollouts) - len(ended),
            ("baton_job_rollouts_ended_total", "finished"): sum(r["end_reason"] == "finished" for r in ended),
            ("baton_job_rollouts_ended_total", "infra_failure"): 0,
            ("baton_job_sampled_tokens_total",): sum(p is not None for r in ended for p in r["logprobs"]),
        }
        return expected.items() <= samples.items() and samples

    samples = baton.wait_until(agrees_with_the_record)
    last = {("baton_job_train", name): value for name, value in baton.metrics()[-1].items() if name != "step"}
    assert {key: value for key, value in samples.items() if key[0] == "baton_job_train"} == pytest.approx(last)
    assert samples["baton_job_eval", "pass@1"] == baton.status()["evaluations"][0]["pass@1"]

    # A new coordinator has the last step's figures before it has taken one.
    baton.kill(baton.processes()["coordinator"])
    baton.wait_until(lambda: log.read_text().count("Prometheus metrics are at") == 2)
    assert scrape(official, log)["baton_job_step",] == samples["baton_job_step",]
    assert not (baton.run / "tensorboard").exists()


def test_a_job_goes_on_when_its_port_is_taken(baton):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        job = baton.scripted_job({"a": ({"verify": "true"}, ["true"])})
        result = baton(*job, "--set", f"metrics.prometheus_port={taken.getsockname()[1]}")
    assert "no Prometheus metrics" in result.stderr and "in use" in result.stderr
