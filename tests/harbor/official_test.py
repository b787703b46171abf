"""Against the `harbor` package itself: its template's tasks, and its models of a trajectory."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harbor.task_folders import write_files
from tests.jobs import counting

ROOT = Path(__file__).resolve().parents[2]

# The template's images are on registries, and its scripts install from PyPI. These stand in for both.
OFFLINE = """FROM baton/base
COPY wheels /wheels
ENV UV_OFFLINE=1 UV_NO_INDEX=1 UV_FIND_LINKS=/wheels UV_BREAK_SYSTEM_PACKAGES=1 UV_LINK_MODE=copy
"""
STAND_INS = {
    "ghcr.io/astral-sh/uv:0.9.7": "FROM scratch\nCOPY uv uvx /\n",
    "python:3.12-slim": OFFLINE,
    "ubuntu:24.04": OFFLINE + "COPY --from=ghcr.io/astral-sh/uv:0.9.7 /uv /uvx /usr/local/bin/\n",
}
# The command takes seconds to start, so one process runs them all.
RUN_COMMANDS = """
import json, sys
from harbor.cli.main import app
for arguments in json.loads(sys.argv[1]):
    app(arguments, standalone_mode=False)
"""
VALIDATE = """
import sys
from harbor.models.trajectories import Trajectory
for line in sys.stdin:
    print(len(Trajectory.model_validate_json(line).steps))
"""


@pytest.fixture(scope="module")
def package():
    return Path(subprocess.check_output([ROOT / "tools/setup/harbor.sh"], text=True).strip())


@pytest.fixture
def official(package, tmp_path):
    """Runs Python with the package, which would otherwise report its use to its makers."""
    environment = {"PYTHONPATH": str(package / "packages"), "HOME": str(tmp_path), "HARBOR_TELEMETRY": "off"}

    def run(*arguments, **options):
        result = subprocess.run(
            [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True, **options
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def steps_by_harbors_models(official, baton):
    return list(map(int, official("-c", VALIDATE, input=baton("export", baton.run, "--format", "atif").stdout).split()))


@pytest.mark.slow
def test_the_templates_tasks_run(harbor, official, package):
    baton = harbor.baton
    context = baton.folder / "stand-ins"
    shutil.copytree(package / "wheels", context / "wheels")
    for program in ("uv", "uvx"):
        shutil.copy(package / "packages/bin" / program, context)
    for name, dockerfile in STAND_INS.items():
        (context / "Dockerfile").write_text(dockerfile)
        baton("image", "build", context, "--name", name, "--no-network")

    options = {"separate": ["--include-canary-strings"], "shared": ["--verifier-mode=shared"], "steps": ["--steps=2"]}
    commands = [["tasks", "init", f"baton/{name}", "-p", str(harbor.folder), *more] for name, more in options.items()]
    official("-c", RUN_COMMANDS, json.dumps(commands))
    work = {
        "instruction.md": "Write hello to /app/hello.txt.\n",
        "solution/solve.sh": "#!/bin/bash\necho hello > hello.txt\n",
        "tests/test_outputs.py": "def test_hello():\n    assert open('/app/hello.txt').read() == 'hello\\n'\n",
    }
    for mode in ("separate", "shared"):
        filled = shutil.copytree(harbor.folder / mode, harbor.folder / f"{mode}-filled")
        write_files(filled, work)
        config = (filled / "task.toml").read_text()
        assert "artifacts = []" in config
        (filled / "task.toml").write_text(config.replace("artifacts = []", 'artifacts = ["/app/hello.txt"]'))

    keys = 'network = "none"\nexclude = "job.broken.jsonl"'
    prepared = baton("prepare", harbor.job(keys=keys), "--json")
    assert "not a known key" not in prepared.stderr
    report = json.loads(prepared.stdout)
    # The template's own test passes whatever the agent does.
    assert {one["task"]: (one["noop_reward"], one["oracle_reward"]) for one in report["results"]} == {
        "separate": (1, None),
        "shared": (1, None),
        "separate-filled": (0, 1),
        "shared-filled": (0, 1),
        "steps": (None, None),
    }, report["broken"]
    assert "steps is not supported" in report["broken"][-1]["reason"]

    rollouts = harbor.evaluate("oracle", keys)
    assert [(one["reward"], "1 passed" in one["verifier"]["output"]) for one in rollouts.values()] == [(1, True)] * 2
    assert steps_by_harbors_models(official, baton) == [2] * 2


def test_harbors_models_accept_a_models_rollouts(baton, official, counting_model):
    baton(*counting.training_job(baton, counting_model, "train.steps=1"))
    steps = steps_by_harbors_models(official, baton)
    assert len(steps) == len(baton.export()) and max(steps) > 2
