"""`baton bench` runs and reports. Nothing here says anything about speed."""

import json
import os
import subprocess

import pytest


def bench(programs, root, *arguments):
    environment = os.environ | {"BATON_ROOT": str(root)}
    argv = [programs / "baton-bench", "bench", *arguments]
    return subprocess.run(argv, env=environment, capture_output=True, text=True)


def test_reports_both_rows(programs, pytestconfig):
    result = bench(programs, pytestconfig.rootpath, "grpo", "--json", "--steps=1", "--layers=1", "--vocabulary=64")
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout)["rows"]
    assert [(row["name"], row["unit"]) for row in rows] == [("step_time", "s"), ("peak_memory", "GiB")]
    for row in rows:
        assert row["ours"] > 0
        assert row["ratio"] == pytest.approx(row["peer"] / row["ours"])
        assert "GRPOTrainer" in row["peer_name"]


def test_cache_runs_every_part(programs, pytestconfig):
    result = bench(programs, pytestconfig.rootpath, "cache", "--json", "--shorten=128")
    assert result.returncode == 0, result.stderr
    rows = {row["name"]: row for row in json.loads(result.stdout)["rows"]}
    assert {"prefill_256", "resume_bounded", "resume_exact", "decode_time_8192", "training_memory_256"} <= rows.keys()
    # Entries of 128 and keys of 32 values in FP4, from two layers for two tokens and from one for each.
    assert rows["bytes_global"]["ours"] == (72 + 17) * 2
    assert rows["bytes_global"]["ours"] < rows["bytes_on_disk"]["ours"] < 1.2 * rows["bytes_global"]["ours"]


def test_evidence_compares_episodes(programs, pytestconfig):
    result = bench(programs, pytestconfig.rootpath, "evidence", "--json", "--pairs=1")
    assert result.returncode == 0, result.stderr
    rows = {row["name"]: row for row in json.loads(result.stdout)["rows"]}
    assert rows["episode_cpu"]["ours"] > rows["guest_cpu"]["ours"] > rows["guest_cpu"]["peer"] > 0
    assert rows["added_cpu"]["ours"] == pytest.approx(100 * (1 / rows["episode_cpu"]["ratio"] - 1))


@pytest.mark.slow
def test_resume_runs_every_part(programs, pytestconfig):
    result = bench(programs, pytestconfig.rootpath, "resume", "--json")
    assert result.returncode == 0, result.stderr
    rows = {row["name"]: row for row in json.loads(result.stdout)["rows"]}
    assert rows["tokens_generated_again"]["ours"] == 0 < rows["tokens_generated_again"]["peer"]
    assert rows["async_samples"]["ratio"] == pytest.approx(
        rows["async_samples"]["ours"] / rows["async_samples"]["peer"]
    )
    assert rows["notice_to_free"]["peer"] is rows["notice_to_free"]["ratio"] is None


@pytest.mark.parametrize(
    "arguments",
    [[], ["nothing"], ["grpo", "--steps=0"], ["grpo", "--peer-micro-batch=3"], ["resume", "--only=nothing"]],
)
def test_bad_usage_exits_2(programs, pytestconfig, arguments):
    result = bench(programs, pytestconfig.rootpath, *arguments)
    assert (result.returncode, result.stdout) == (2, "")


def test_peer_that_dies_is_an_error(programs, tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/dev").write_text("#!/bin/sh\nexit 3\n")
    (tmp_path / "tools/dev").chmod(0o755)
    result = bench(programs, tmp_path, "grpo", "--json")
    assert (result.returncode, result.stdout) == (1, "")
    assert "exit code 3" in result.stderr
