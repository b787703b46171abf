"""Handles on `baton model` and on the probe."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

GOLDEN = Path(__file__).resolve().parents[2] / "model/testdata/tiny-v41"
ENVIRONMENT = os.environ | {"OMP_WAIT_POLICY": "passive"}


@pytest.fixture(scope="session")
def baton_model(build):
    program = build("//tools/model:baton-model")

    def run(*arguments):
        argv = [program, *map(str, arguments)]
        return subprocess.run(argv, capture_output=True, text=True, env=ENVIRONMENT, timeout=120)

    return run


@pytest.fixture(scope="session")
def probe(build, tmp_path_factory):
    """Returns `logits.I` and `routing.I` for each sequence, and `grad.NAME` for each parameter that gets one."""
    from safetensors.torch import load

    program = build("//tests/model:probe")
    scratch = tmp_path_factory.mktemp("probe")

    def run(folder, sequences, **options):
        request = json.dumps({"folder": folder, "sequences": sequences, **options}, default=str)
        (scratch / "request.json").write_text(request)
        subprocess.run([program, scratch / "request.json", scratch / "out"], check=True, env=ENVIRONMENT)
        return load((scratch / "out").read_bytes())

    return run


@pytest.fixture
def golden(tmp_path):
    """A copy of the tiny V4.1 checkpoint that a test may change."""
    return shutil.copytree(GOLDEN, tmp_path / "golden")
