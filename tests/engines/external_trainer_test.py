"""A job in which Baton neither samples nor trains."""

import shlex
import sys

import pytest

from tests.engines.jobs import engine_job
from tests.engines.stand_ins import Vllm
from tests.jobs.command import EXAMPLES


@pytest.mark.slow
def test_an_engine_serves_the_weights_of_a_pytorch_loop(baton, tiny_llama):
    baton.environment["PYTHONPATH"] = str(EXAMPLES.parent / "python")
    command = shlex.join([sys.executable, str(EXAMPLES / "external_trainer/train.py")])
    with Vllm(tiny_llama) as engine:
        baton(*engine_job(baton, "run", tiny_llama, "vllm", [engine.url], f"trainer.command={command}"))
    metrics = baton.metrics()
    assert len(metrics) == 3 and any(line["grad_norm"] > 0 for line in metrics[:-1])
    assert all(line["logprob_gap_mean"] < 1e-4 for line in metrics) and baton.json("verify", baton.run)["ok"]
