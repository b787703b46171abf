"""Llama and the Qwen models against `transformers`."""

import json
import random

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

from tests.model.comparison import assert_same_gradients, assert_same_logits, random_forest

TINY = {
    "vocab_size": 101,
    "hidden_size": 36,
    "intermediate_size": 50,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
MOE = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 12, "head_dim": 10}
STRETCH = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **STRETCH}
FINE_YARN = {"rope_type": "yarn", "truncate": False, "beta_fast": 4, "mscale": 2.0, "mscale_all_dim": 0.5, **STRETCH}
MODELS = {
    "tied": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 6}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 20, "num_key_value_heads": 1}),
    "llama3-rope": ("llama", {"head_dim": 32, "rope_parameters": LLAMA3}),
    "linear-rope": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0}}),
    "qwen2": ("qwen2", {"rms_norm_eps": 0.01}),
    "qwen3-yarn": ("qwen3", {"head_dim": 24, "rope_parameters": {"rope_type": "yarn", **STRETCH}}),
    "qwen3-fine-yarn": ("qwen3", {"head_dim": 24, "attention_bias": True, "rope_parameters": FINE_YARN}),
    "moe": ("qwen3_moe", MOE | {"norm_topk_prob": True}),
    "moe-some-dense": ("qwen3_moe", MOE | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]}),
}


def random_model(name):
    kind, options = MODELS[name]
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **json.loads(json.dumps(TINY | options))))
    for parameter in model.parameters():
        parameter.data += 0.15 * torch.randn_like(parameter)
    return model


def gradients_by_expert(model):
    gradients = {}
    for name, parameter in model.named_parameters():
        module, _, fused = name.partition(".experts.")
        if not fused:
            gradients[name] = parameter.grad
            continue
        parts = ["gate_proj", "up_proj"] if fused == "gate_up_proj" else [fused]
        for expert, matrix in enumerate(parameter.grad):
            for part, gradient in zip(parts, matrix.chunk(len(parts)), strict=True):
                gradients[f"{module}.experts.{expert}.{part}.weight"] = gradient
    return gradients


def assert_matches(probe, folder, model):
    sequences = random_forest(random.Random(folder.name), model.config.vocab_size, longest=150)
    ours = probe(folder, sequences)
    assert_same_logits(ours, sequences, lambda ids: model(ids[None]).logits[0])
    assert_same_gradients(ours, gradients_by_expert(model))


@pytest.mark.parametrize("name", MODELS)
def test_logits_and_gradients(probe, tmp_path, name):
    model = random_model(name)
    model.save_pretrained(tmp_path)
    assert_matches(probe, tmp_path, model)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_fused_experts_in_16_bit_shards(probe, baton_model, tmp_path, dtype):
    random_model("moe").to(dtype).save_pretrained(tmp_path, save_original_format=False, max_shard_size="20KB")
    shards = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    assert "model.layers.0.mlp.experts.gate_up_proj" in shards
    assert_matches(probe, tmp_path, AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32))
    packed, expanded = (
        json.loads(baton_model("model", "score", tmp_path, "--ids", "1,2,3,4,5,6", "--weights", form, "--json").stdout)
        for form in ("packed", "float32")
    )
    assert packed == expanded


def test_the_rope_fields_of_transformers_4(probe, tmp_path):
    model = random_model("llama3-rope")
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_matches(probe, tmp_path, model)


@pytest.mark.parametrize("name", ["tied", "moe-some-dense"])
def test_transformers_loads_a_random_model_that_we_saved(probe, tmp_path, name):
    random_model(name).to(torch.bfloat16).save_pretrained(tmp_path)
    probe(tmp_path, [[1, 2]], random_init=True, save=tmp_path / "saved")
    model, report = AutoModelForCausalLM.from_pretrained(tmp_path / "saved", output_loading_info=True)
    assert not any(report.values())
    assert model.dtype == torch.float32
    weights = load_file(tmp_path / "saved/model.safetensors")
    assert weights["model.embed_tokens.weight"].std().item() == pytest.approx(model.config.initializer_range, rel=0.05)
    assert weights["model.norm.weight"].eq(1).all()
    assert_matches(probe, tmp_path / "saved", model)


def test_smollm2(probe, baton_model):
    from huggingface_hub import snapshot_download
    from transformers import AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    ids = AutoTokenizer.from_pretrained(name).encode("def mean(values):\n    return sum(values) / len(values)\n" * 6)
    scored = baton_model("model", "score", name, "--ids", ",".join(map(str, ids)), "--json")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    logits = model(torch.tensor([ids])).logits[0]
    expected = logits.log_softmax(1).gather(1, torch.tensor(ids[1:])[:, None]).flatten()
    assert json.loads(scored.stdout)["logprobs"] == pytest.approx(expected.tolist(), abs=2e-4)
    ours = probe(snapshot_download(name, allow_patterns="config.json"), [ids], gradients=False)
    torch.testing.assert_close(ours["logits.0"], logits, atol=5e-4, rtol=0)
    assert json.loads(baton_model("model", "info", name, "--json").stdout)["parameters"] == model.num_parameters()
