"""DeepSeek-V4.1 against golden tensors, and in other shapes against a reference that those tensors confirm."""

import json
import random

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from tests.model.comparison import assert_same_gradients, assert_same_logits, random_forest
from tests.model.v41_reference import Reference, compress_vocabulary


@pytest.mark.parametrize("mode", ["kv", "exact"])
def test_golden_logits_routing_and_gradients(probe, reference_data, mode):
    folder = reference_data / "tiny-v41"
    expected = load_file(folder / "expected.safetensors")
    ours = probe(folder, [expected["input_ids"].tolist()], exact_kv=mode == "exact")
    torch.testing.assert_close(ours["logits.0"], expected[f"{mode}.logits"], atol=2e-4, rtol=0)
    for layer, experts in enumerate(ours["routing.0"].int().unbind(1)):
        assert experts.equal(expected[f"{mode}.layers.{layer}.experts"])

    gradients = {name.removeprefix(f"{mode}."): value for name, value in expected.items() if f"{mode}.grad." in name}
    assert len(gradients) == 16
    for name, value in gradients.items():
        assert (ours[name] - value).abs().max() <= 1e-3 * value.abs().max(), name
    for name, norm in json.loads((folder / "grad-norms.json").read_text())[mode].items():
        assert ours.get(f"grad.{name}", torch.zeros(1)).norm().item() == pytest.approx(norm, rel=1e-3, abs=1e-7), name


def test_golden_bounded_replay(probe, reference_data):
    folder = reference_data / "tiny-v41"
    expected = load_file(folder / "expected.safetensors")
    ids = expected["input_ids"].tolist()
    ours = probe(folder, [ids], serve={"bounded": True})
    torch.testing.assert_close(ours["logits"], expected["exact.decoder_replay.logits"], atol=2e-4, rtol=0)
    # The two short sequences push the first one's windows out of the cache, and leave its global entries.
    ours = probe(folder, [ids[:64], [ids[0] ^ 1], [ids[0] ^ 2], ids], serve={"bounded": True})
    torch.testing.assert_close(ours["logits"], expected["exact.encoder_replay.logits"], atol=2e-4, rtol=0)


@pytest.mark.parametrize("mode", ["kv", "exact"])
def test_golden_draft(probe, reference_data, mode):
    folder = reference_data / "tiny-v41"
    expected = load_file(folder / "expected.safetensors")
    ours = probe(folder, [expected["input_ids"].tolist()], exact_kv=mode == "exact", serve={"draft": True})
    chosen = torch.cat([ours["logits"][-1:], ours["draft.logits"]]).argmax(1)
    assert chosen.tolist() == expected[f"{mode}.draft.ids"].tolist()
    for name in ["draft.logits", "draft.confidence"]:
        torch.testing.assert_close(ours[name], expected[f"{mode}.{name}"], atol=2e-4, rtol=0)


def test_the_indexers_loss_trains_the_indexers_alone(probe, golden):
    probe(golden, [[1, 2]], save=golden)
    config = json.loads((golden / "config.json").read_text())["text_config"]
    tokenizer = Tokenizer.from_file(str(golden / "tokenizer.json"))
    reference = Reference(config, tokenizer, load_file(golden / "model.safetensors"))
    reference.indexer_loss = 0
    ids = json.loads((golden / "expected.json").read_text())["input_ids"]
    ours = probe(golden, [ids], indexer_loss_weight=0.5)
    assert_same_logits(ours, [ids], reference)
    (0.5 * reference.indexer_loss).backward()
    assert ours["indexer_loss"].item() == pytest.approx(reference.indexer_loss.item(), rel=1e-4)
    gradients = {name: w.grad for name, w in reference.weights.items() if w.grad is not None}
    assert sum(".indexer." in name for name in gradients) == 5 * 2 + 3 * 2
    assert_same_gradients(ours, gradients)


def test_recomputing_layers_changes_no_gradient(probe, golden):
    sequences = random_forest(random.Random(1), 300, longest=90)
    kept, again = (
        probe(golden, sequences, exact_kv=False, indexer_loss_weight=0.1, recompute=r) for r in (False, True)
    )
    assert kept.keys() == again.keys()
    for name, value in kept.items():
        assert (again[name] - value).abs().max() <= 1e-4 * value.abs().max(), name


def test_fp8_and_fp4_are_decoded_exactly(probe, reference_data, golden, tmp_path):
    probe(golden, [[1, 2]], save=tmp_path / "saved")
    expected = load_file(reference_data / "tiny-v41/model-f32.safetensors")
    saved = load_file(tmp_path / "saved/model.safetensors")
    assert len(saved) > 400
    assert all(value.equal(expected[name]) for name, value in saved.items())


def test_the_reference_gives_the_golden_log_probabilities(probe, golden):
    probe(golden, [[1, 2]], save=golden)
    expected = json.loads((golden / "expected.json").read_text())
    config = json.loads((golden / "config.json").read_text())["text_config"]
    tokenizer = Tokenizer.from_file(str(golden / "tokenizer.json"))
    ids = torch.tensor(expected["input_ids"])
    logits = Reference(config, tokenizer, load_file(golden / "model.safetensors"))(ids)
    logprobs = logits.log_softmax(1).gather(1, ids[1:, None]).flatten()
    assert logprobs.tolist() == pytest.approx(expected["exact"]["next_logprob"], abs=2e-4)


def random_layers(rng):
    ratios, kv_sources, index_sources = [], [], []
    for layer in range(rng.randint(1, 6)):
        kind = rng.choice(["window", "full", "full", "reindex", "reuse"] if kv_sources else ["window", "full"])
        kv_sources += [layer] * (kind == "full")
        index_sources += [layer] * (kind in ("full", "reindex"))
        ratios.append({"window": 0, "full": rng.choice([1, 1, 2, 3, 4, 50])}.get(kind))
        ratios[-1] = ratios[kv_sources[-1]] if ratios[-1] is None else ratios[-1]
    poolable = [i for i in index_sources if all(ratios[j] == ratios[i] for j in index_sources if j > i)]
    return {
        "num_hidden_layers": len(ratios),
        "compress_ratios": ratios,
        "kv_source_layer_ids": kv_sources,
        "index_source_layer_ids": index_sources,
        "candidate_source_layer_id": rng.choice([-1, *poolable[:1] * 3]),
        "engram_layer_ids": rng.sample(range(len(ratios)), rng.randint(0, min(2, len(ratios)))),
    }


def random_shape(rng):
    top_k, block, groups, experts = rng.randint(1, 7), rng.randint(1, 4), rng.randint(1, 3), rng.randint(1, 5)
    ranges = {
        "hidden_size": (9, 40),
        "head_dim": (8, 40),
        "q_lora_rank": (4, 12),
        "o_lora_rank": (2, 9),
        "moe_intermediate_size": (3, 20),
        "sliding_window": (1, 12),
        "index_n_heads": (1, 4),
        "index_head_dim": (8, 20),
        "hc_mult": (1, 5),
        "hc_sinkhorn_iters": (1, 6),
        "num_experts_per_tok": (1, experts),
        "engram_max_ngram_size": (2, 5),
        "engram_n_heads": (1, 3),
        "engram_head_dim": (2, 9),
        "engram_vocab_size": (1, 50),
    }
    return {
        **{key: rng.randint(*bounds) for key, bounds in ranges.items()},
        **random_layers(rng),
        "num_attention_heads": groups * rng.randint(1, 2),
        "o_groups": groups,
        "qk_rope_head_dim": rng.choice([2, 6, 8]),
        "n_routed_experts": experts,
        "norm_topk_prob": rng.random() < 0.7,
        "swiglu_limit": rng.choice([0, 1]),
        "index_topk": top_k,
        "candidate_block_size": block,
        "candidate_topk_blocks": (top_k + block - 2) // block + rng.randint(1, 2),
        "engram_num_embeddings": None,
        "num_nextn_predict_layers": 0,
    }


def well_conditioned_forest(rng, reference):
    """Engram takes a square root of its agreement. Near zero, one float32 rounding moves gradients by percents."""

    def clear_of_zero(ids):
        reference(torch.tensor(ids))
        return reference.least_agreement > 1e-4

    while True:
        sequences = random_forest(rng, reference.vocab_size, longest=rng.choice([6, 40, 80]))
        if all(map(clear_of_zero, sequences)):
            return sequences


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 100))])
def test_a_forest_equals_separate_sequences_in_any_shape(probe, golden, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    config = json.loads((golden / "config.json").read_text())
    config["text_config"] |= random_shape(rng) | ({"rope_scaling": None} if seed % 3 == 0 else {})
    (golden / "config.json").write_text(json.dumps(config))
    reference = Reference(config["text_config"], Tokenizer.from_file(str(golden / "tokenizer.json")), {})
    sequences = well_conditioned_forest(rng, reference)
    save_file({name: value.detach().float() for name, value in reference.weights.items()}, golden / "model.safetensors")

    ours = probe(golden, sequences)
    assert_same_logits(ours, sequences, reference)
    assert_same_gradients(ours, {name: w.grad for name, w in reference.weights.items() if w.grad is not None})

    # With rounding there is no reference here, but no batch may change a bit.
    forest = probe(golden, sequences, exact_kv=False)["logits.4"]
    assert forest.equal(probe(golden, [sequences[4]], exact_kv=False)["logits.0"])


def test_a_real_vocabulary_compresses_as_with_the_tokenizers_library(baton_model, golden):
    from huggingface_hub import hf_hub_download

    tokenizer = Tokenizer.from_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
    tokenizer.save(str(golden / "tokenizer.json"))
    config = json.loads((golden / "config.json").read_text())
    config["text_config"]["vocab_size"] = tokenizer.get_vocab_size()
    (golden / "config.json").write_text(json.dumps(config))
    count = max(compress_vocabulary(tokenizer)) + 1
    assert f"compress to {count} Engram ids" in baton_model("check", golden, "--random-init").stderr
