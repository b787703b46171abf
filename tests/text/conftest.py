"""Fixtures for comparing model/text with its reference libraries."""

import json
import subprocess

import pytest
from huggingface_hub import hf_hub_download


@pytest.fixture(scope="session")
def run_probe(build):
    program = build("//model/text:probe")

    def run(request, **options):
        return subprocess.run(
            [program, "/dev/stdin"], input=json.dumps(request), capture_output=True, text=True, **options
        )

    return run


@pytest.fixture(scope="session")
def probe(run_probe):
    """Sends the probe a request that must succeed, and returns its reply."""

    def ask(**request):
        result = run_probe(request)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return ask


@pytest.fixture(scope="session")
def smollm2_tokenizer():
    return hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
