"""Checkpoints against transformers and PEFT, and gradients against the golden V4.1 data."""

import json
import random

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

TOKENS = random.Random(0).choices(range(96), k=40)


def sequence(tokens):
    return {"tokens": tokens, "loss_weights": [0] + [1] * (len(tokens) - 1)}


def supervised(tokens, learning_rate):
    return {"objective": "SUPERVISED", "sequences": [sequence(tokens)], "learning_rate": learning_rate}


def logprobs(model):
    ids = torch.tensor([TOKENS])
    return model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]


def largest_gap(trainer, model, load=""):
    """Between the log-probabilities of `model` and of the trainer, which is told that `model` sampled them."""
    batch = {"sequences": [sequence(TOKENS) | {"logprobs": [0, *logprobs(model).tolist()]}]}
    return trainer.step(batch, load=load)["logprob_gap_max"]


def test_training_follows_pytorch_and_loads_in_transformers(worker, tiny_checkpoint, tmp_path):
    trainer = worker(tiny_checkpoint, routing_replay=False, max_grad_norm=1, epsilon=1e-5)
    twin = AutoModelForCausalLM.from_pretrained(tiny_checkpoint)
    optimizer = torch.optim.AdamW(twin.parameters(), lr=0.003, betas=(0.9, 0.95), eps=1e-5, weight_decay=0)
    checkpoint = ""
    for step in range(2):
        metrics = trainer.step(supervised(TOKENS, 0.003), load=checkpoint, save=(checkpoint := tmp_path / str(step)))
        optimizer.zero_grad()
        loss = -logprobs(twin).mean()
        loss.backward()
        assert metrics["loss"] == pytest.approx(loss.item(), abs=1e-4)
        norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), 1)
        assert metrics["grad_norm"] == pytest.approx(norm.item(), rel=1e-4)
        optimizer.step()

    loaded, report = AutoModelForCausalLM.from_pretrained(checkpoint, output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(loaded.state_dict(), twin.state_dict(), atol=1e-4, rtol=0)
    assert largest_gap(trainer, loaded, load=checkpoint) < 1e-4
    assert AutoTokenizer.from_pretrained(checkpoint).encode("ab") == [2]


@pytest.mark.parametrize("targets", [[], ["q_proj", "layers.1.self_attn.v_proj"]])
def test_adapter_loads_in_peft(worker, tiny_checkpoint, tmp_path, targets):
    trainer = worker(tiny_checkpoint, routing_replay=False, lora_rank=4, lora_alpha=6, lora_targets=targets)
    checkpoint = tmp_path / "adapter"
    trainer.step(supervised(TOKENS, 0.02), save=checkpoint)

    loaded = AutoPeftModelForCausalLM.from_pretrained(checkpoint)
    assert largest_gap(trainer, loaded, load=checkpoint) < 1e-4
    assert largest_gap(trainer, loaded) > 0.1
    assert AutoTokenizer.from_pretrained(checkpoint).encode("ab") == [2]


@pytest.mark.parametrize("mode", ["exact", "kv"])
def test_golden_v41_loss_and_gradients(worker, reference_data, tmp_path, mode):
    golden = reference_data / "tiny-v41"
    expected = load_file(golden / "expected.safetensors")
    # With beta1 = 0 the optimiser's first moment is the gradient.
    trainer = worker(golden, exact_kv=mode == "exact", beta1=0)
    metrics = trainer.step(supervised(expected["input_ids"].tolist(), 0), save=tmp_path / "checkpoint")
    state = load_file(tmp_path / "checkpoint/trainer_state/optimizer.safetensors")

    assert metrics["loss"] == pytest.approx(expected[f"{mode}.loss"].item(), abs=1e-5)
    prefix = f"{mode}.grad."
    gradients = {name.removeprefix(prefix): value for name, value in expected.items() if name.startswith(prefix)}
    assert len(gradients) == 16
    for name, gradient in gradients.items():
        assert (state[f"{name}.exp_avg"] - gradient).abs().max() <= 1e-3 * gradient.abs().max(), name
    for name, norm in json.loads((golden / "grad-norms.json").read_text())[mode].items():
        assert state.get(f"{name}.exp_avg", torch.zeros(1)).norm().item() == pytest.approx(norm, rel=1e-3), name
