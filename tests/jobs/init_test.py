"""`baton init` and `baton --version`."""

import re
import tomllib

import pytest

from tests.jobs.command import EXAMPLES


def rewards(baton, job, kind):
    result = baton.json("eval", job, "--set", f"agent.kind={kind}")
    return [task["reward"] for task in result["results"]]


def test_the_tasks_are_sound_and_the_commented_keys_exist(baton):
    assert baton.json("init", "a b/c") == {"job": "a b/c/job.toml", "tasks": "a b/c/tasks.json"}
    job = baton.folder / "a b/c/job.toml"
    assert rewards(baton, job, "oracle") == [1] * 4
    job.write_text(re.sub(r"^# (\[|\w+ = )", r"\1", job.read_text(), flags=re.M).replace("holdout = 32", "holdout = 3"))
    assert rewards(baton, job, "noop") == [0] * 3


@pytest.mark.parametrize("name", ["job.toml", "tasks.json"])
def test_nothing_is_overwritten_or_half_written(baton, name):
    for make in [lambda path: path.write_text("mine"), lambda path: path.symlink_to("elsewhere")]:
        make(baton.folder / name)
        before = {path: path.is_file() and path.read_text() for path in baton.folder.iterdir()}
        assert f"{name} exists already" in baton("init", status=2).stderr
        assert {path: path.is_file() and path.read_text() for path in baton.folder.iterdir()} == before
        (baton.folder / name).unlink()
    (baton.folder / "file").touch()
    assert "file" in baton("init", "file/folder", status=2).stderr


def test_the_command_and_the_package_have_one_version(baton):
    package = tomllib.loads((EXAMPLES.parent / "python/pyproject.toml").read_text())
    assert baton("--version").stdout == f"baton {package['project']['version']}\n"


@pytest.mark.slow
def test_the_job_trains_as_it_is_and_its_tasks_cannot_be_cheated(baton):
    baton("init")
    assert [task["exploits"] for task in baton.json("audit", "--tasks", "job.toml")["results"]] == [[]] * 4
    assert rewards(baton, "job.toml", "noop") == [0] * 4
    assert baton.json("run", "job.toml", "--out", baton.run)["step"] == 5
    assert any(line["grad_norm"] > 0 for line in baton.metrics())
