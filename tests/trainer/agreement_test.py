"""The trainer gives each sampled token the log-probability that the serving engine recorded."""

import random
from pathlib import Path

import pytest

TINY_V41 = Path(__file__).parents[2] / "model/testdata/tiny-v41"
SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 0.6},
    {"temperature": 1},
    {"temperature": 1.3},
    {"temperature": 0.6, "top_p": 0.9},
    {"temperature": 1.3, "top_p": 0.5},
]


def gap(worker, sampling):
    """The mean and the largest, over two groups of four samples."""
    draw = random.Random(0)
    prompts = [draw.choices(range(3, 96), k=length) for length in (9, 37)]
    requests = [
        {"id": i, "seed": i, "tokens": prompts[i // 4], "sampling": sampling, "max_new_tokens": 24} for i in range(8)
    ]
    metrics = worker.step(worker.sample(requests))
    assert metrics["trained_tokens"] == 8 * 24
    print(sampling, metrics["logprob_gap_mean"], metrics["logprob_gap_max"])
    return metrics["logprob_gap_mean"], metrics["logprob_gap_max"]


@pytest.mark.parametrize("sampling", SAMPLINGS, ids=str)
def test_llama_and_qwen3_moe(worker, tiny_checkpoint, sampling):
    assert gap(worker(tiny_checkpoint), sampling)[1] < 1e-3


@pytest.mark.parametrize("sampling", SAMPLINGS, ids=str)
def test_v41_with_exact_kv(worker, sampling):
    assert gap(worker(TINY_V41), sampling)[1] < 1e-3


def test_v41_with_kv_rounding(worker):
    """One flipped rounding can move a token far, so only the mean is bounded."""
    assert gap(worker(TINY_V41, exact_kv=False), {"temperature": 1})[0] < 1e-2


@pytest.mark.slow
@pytest.mark.parametrize("sampling", SAMPLINGS, ids=str)
def test_pretrained_model(worker, sampling):
    from huggingface_hub import snapshot_download

    folder = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["config.json", "model.safetensors"]
    )
    assert gap(worker(folder), sampling)[1] < 1e-3
