"""`baton model info` and `score`, and the check that precedes a job."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

LLAMA = {
    "model_type": "llama",
    "vocab_size": 300,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def assert_refused(result, cause):
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_info_on_the_real_configuration(baton_model, reference_data):
    info = json.loads(baton_model("model", "info", reference_data / "v41-flash-config.json", "--json").stdout)
    assert info["kv_bytes_per_token"] == 890
    assert round(info["parameters"] / 1e9) == 552
    assert [round(info[f"active_{phase}_parameters"] / 1e9) for phase in ("prefill", "decode")] == [8, 16]
    assert info["engram_parameters"] == (384006168 + 384016682) * 256


def test_info_needs_only_a_configuration(baton_model, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | {"eos_token_id": 2}), encoding="utf-16")
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [7, 2, 300]}')
    info = json.loads(baton_model("--json", "model", "info", tmp_path).stdout)
    assert (info["kv_bytes_per_token"], info["eos_ids"]) == (2 * 2 * 32 * 2, [2, 7])
    assert f"{info['parameters']} (39.8K)" in baton_model("model", "info", tmp_path).stdout


@pytest.mark.parametrize(("mode", "flags"), [("kv", []), ("exact", ["--kv", "exact"])])
def test_score_gives_the_golden_log_probabilities(baton_model, golden, mode, flags):
    expected = json.loads((golden / "expected.json").read_text())
    result = baton_model("model", "score", golden, "--ids", ",".join(map(str, expected["input_ids"])), "--json", *flags)
    assert json.loads(result.stdout)["logprobs"] == pytest.approx(expected[mode]["next_logprob"], abs=2e-4)


@pytest.mark.parametrize("command", [["score"], ["generate", "--max-tokens", "8", "--ignore-eos"]])
def test_packed_and_float32_weights_give_the_same_numbers(baton_model, golden, command):
    packed, expanded = (
        json.loads(baton_model("model", *command, golden, "--ids", "5,6,7", "--weights", form, "--json").stdout)
        for form in ("packed", "float32")
    )
    assert packed["logprobs"]
    assert packed == expanded


def test_score_checks_its_arguments(baton_model, golden):
    assert json.loads(baton_model("model", "score", golden, "--ids", "5", "--json").stdout) == {"logprobs": []}
    assert_refused(baton_model("model", "score", golden, "--ids", "1,300"), "not a token id from 0 to 299")
    assert_refused(baton_model("model", "score", golden, "--ids", "1,,2"), "item 2")
    assert_refused(baton_model("model", "score", golden, "--ids", "1," * 16384 + "1"), "16384 positions")
    assert_refused(baton_model("model", "score", golden, "--ids", "1", "--kv", "fp2"), "--kv")
    assert_refused(baton_model("model", "score", golden, "--ids", "1", "--weights", "int3"), "--weights")
    assert_refused(baton_model("model", "score", golden), "--ids")


def test_check_passes_a_good_model(baton_model, golden):
    facts = json.loads(baton_model("check", golden, "--train", "full", "--reference").stdout)
    assert (facts["vocab_size"], facts["max_positions"]) == (300, 16384)
    (golden / "model.safetensors").unlink()
    assert json.loads(baton_model("check", golden, "--random-init").stdout) == facts


def configure(**fields):
    def change(folder):
        config = json.loads((folder / "config.json").read_text())
        config["text_config"] |= fields
        (folder / "config.json").write_text(json.dumps(config))

    return change


def write(name, content):
    return lambda folder: (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def remove(name):
    return lambda folder: (folder / name).unlink()


def edit_tensors(edit):
    def change(folder):
        tensors = {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}
        edit(tensors)
        save_file(tensors, folder / "model.safetensors")

    return change


def cut_short(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-1])


def shards(*names):
    def change(folder):
        (folder / "model.safetensors").rename(folder / "first.safetensors")
        write("model.safetensors.index.json", {"weight_map": {name: name for name in names}})(folder)

    return change


WKV = "layers.3.attn.wkv"
TABLE = "layers.1.engram.embed"
DAMAGE = [
    ("cut short", cut_short),
    ("not a safetensors file", write("model.safetensors", "<html>Not found</html>")),
    ("Git LFS pointer", write("model.safetensors", "version https://git-lfs.github.com/spec/v1\n")),
    ("has no weights", remove("model.safetensors")),
    ("second.safetensors: No such file", shards("first.safetensors", "second.safetensors")),
    ("a file in this folder", shards("../golden/first.safetensors")),
    ("has the shape [32, 64], but config.json implies [33, 64]", configure(q_lora_rank=33)),
    ("norm.weight is missing", edit_tensors(lambda t: t.pop("norm.weight"))),
    (f"{WKV}.scale, are missing", edit_tensors(lambda t: t.pop(f"{WKV}.scale"))),
    (f"{WKV}.bias has no place", edit_tensors(lambda t: t.update({f"{WKV}.bias": torch.zeros(96)}))),
    ("unsupported type I64", edit_tensors(lambda t: t.update({"norm.weight": t["norm.weight"].long()}))),
    ("head.weight holds NaN", edit_tensors(lambda t: t["head.weight"][17, 3].fill_(torch.nan))),
    (f"{WKV}.weight holds NaN", edit_tensors(lambda t: t[f"{WKV}.scale"].view(torch.uint8).fill_(255))),
    ("engram.embed.weight holds NaN", edit_tensors(lambda t: t[f"{TABLE}.weight"].view(torch.uint8)[-1].fill_(127))),
    ("too large for memory", configure(hidden_size=2**18, moe_intermediate_size=2**18)),
    ("tokenizer.json", remove("tokenizer.json")),
    ("compress to 250 Engram ids", configure(engram_compressed_vocab_size=251)),
]


@pytest.mark.parametrize(("cause", "damage"), DAMAGE, ids=[cause for cause, _ in DAMAGE])
def test_a_bad_checkpoint_is_refused_with_its_cause(baton_model, golden, cause, damage):
    damage(golden)
    assert_refused(baton_model("check", golden), cause)
    assert_refused(baton_model("model", "score", golden, "--ids", "1,2"), cause)


def llama(**fields):
    return write("config.json", LLAMA | fields)


CONFIGURATIONS = [
    ("config.json: invalid JSON", write("config.json", "{")),
    ("expected a JSON object", write("config.json", [])),
    ('unknown architecture "gpt2"', llama(model_type="gpt2")),
    ("hidden_size is missing", llama(hidden_size=None)),
    ('hidden_size must be an integer from 1 to 262144, not "32"', llama(hidden_size="32")),
    ("num_key_value_heads must divide", llama(num_key_value_heads=3)),
    ('rope_scaling.type = "dynamic" is not supported', llama(rope_scaling={"type": "dynamic", "factor": 2})),
    ("use_sliding_window = true is not supported", llama(model_type="qwen2", use_sliding_window=True)),
    ("quantization_config is not supported", llama(quantization_config={"quant_method": "awq"})),
    ("has 300 tokens, but the model's vocab_size is 299", llama(vocab_size=299)),
    ('text_config.scoring_func = "sigmoid" is not supported', configure(scoring_func="sigmoid")),
    ("must give layer 2 a nearest source", configure(kv_source_layer_ids=[4, 5])),
    ("candidate_topk_blocks is too small", configure(candidate_topk_blocks=2)),
    ("engram_num_embeddings must be [434, 606]", configure(engram_num_embeddings=[434, 600])),
]


@pytest.mark.parametrize(("cause", "change"), CONFIGURATIONS, ids=[cause for cause, _ in CONFIGURATIONS])
def test_a_bad_configuration_is_refused_by_name(baton_model, golden, cause, change):
    change(golden)
    assert_refused(baton_model("check", golden, "--random-init"), cause)


def test_a_model_that_ranks_will_divide_need_not_fit_this_machine(baton_model, golden):
    configure(hidden_size=2**18, moe_intermediate_size=2**18)(golden)
    arguments = ["check", golden, "--random-init", "--train", "full"]
    assert_refused(baton_model(*arguments), "too large for memory")
    assert baton_model(*arguments, "--divided").returncode == 0
