"""Tiny checkpoints, and a handle on the engine and the trainer."""

import json
import os
import subprocess

import pytest

TINY = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.2,
}
ARCHITECTURES = {
    "llama": {"tie_word_embeddings": True},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}


class Worker:
    """Each call is a new process, so state passes through checkpoints alone."""

    def __init__(self, probe, scratch, folder, exact_kv=True, **trainer):
        self.probe = probe
        self.scratch = scratch
        defaults = {"beta1": 0.9, "beta2": 0.95, "epsilon": 1e-8, "micro_batch_tokens": 256, "routing_replay": True}
        model = {"folder": str(folder), "name": str(folder), "exact_kv": exact_kv}
        (scratch / "spec.json").write_text(json.dumps({"model": model, "trainer": defaults | trainer}))

    def run(self, command, message, *arguments):
        (self.scratch / "message.json").write_text(json.dumps(message))
        argv = [self.probe, command, self.scratch / "spec.json", self.scratch / "message.json", *arguments]
        return json.loads(subprocess.check_output(argv, env=os.environ | {"OMP_WAIT_POLICY": "passive"}))

    def sample(self, requests):
        return self.run("sample", {"generate": requests})

    def step(self, batch, load="", save=""):
        return self.run("step", batch, load, save)["metrics"]


@pytest.fixture(scope="session")
def trainer_probe(build):
    return build("//tests/trainer:probe")


@pytest.fixture
def worker(trainer_probe, tmp_path):
    return lambda folder, **settings: Worker(trainer_probe, tmp_path, folder, **settings)


@pytest.fixture(scope="session", params=ARCHITECTURES)
def tiny_checkpoint(request, tmp_path_factory):
    """A random model with a tokenizer, as transformers saves it."""
    import torch
    from tokenizers import Tokenizer, models
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp(request.param)
    config = AutoConfig.for_model(request.param, **TINY, **ARCHITECTURES[request.param])
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")]))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    return folder
