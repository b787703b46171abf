"""DeepSeek-V4.1 against golden tensors, and in other shapes against a reference that those tensors confirm."""

import json
import random

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from tests.model import png
from tests.model.comparison import assert_same_gradients, assert_same_logits, random_forest
from tests.model.v41_reference import Reference, compress_vocabulary

PICTURES = ["aa", "ab", "ba", ""]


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


def test_golden_image(probe, reference_data, tmp_path):
    folder = reference_data / "tiny-v41"
    expected = load_file(folder / "expected.safetensors")
    rows, columns = expected["image.grid"].tolist()
    pixels = expected["image.patches"].view(rows, columns, 3, 4, 4).permute(0, 3, 1, 4, 2).add(1).mul(127.5).round()
    (tmp_path / "a.png").write_bytes(png.encode(4 * columns, 4 * rows, bytes(pixels.int().flatten().tolist())))
    ids, images = expected["image.input_ids"].tolist(), [[0, 9, tmp_path / "a.png"]]
    packed = probe(folder, [ids], images=images)["logits.0"]
    torch.testing.assert_close(packed, expected["exact.image.logits"], atol=2e-4, rtol=0)
    for chunk in [3, 512]:
        served = probe(folder, [ids], images=images, serve={"chunk": chunk})["logits"]
        assert len(served) > 30, "the decoder's rows should include the span"
        assert served[-1].equal(packed[-1])
    # Sequences short enough that the decoder sees all of them: every row is exact.
    served = probe(folder, [ids[:30]], images=images, serve={"chunk": 4})["logits"]
    torch.testing.assert_close(served, expected["exact.image.logits"][:30], atol=2e-4, rtol=0)


@pytest.fixture
def illustrated(tmp_path):
    """Sequences with equal tokens, and the images of each: a twice, a then b, b then a, and none."""
    for seed, name in enumerate("ab"):
        (tmp_path / f"{name}.png").write_bytes(png.encode(28, 20, random.Random(seed).randbytes(28 * 20 * 3)))
    ids = [5, 6, 7, *[299] * 10, 8, *[299] * 10, 9, 10, 11, 12]
    images = [[[at, tmp_path / f"{name}.png"] for at, name in zip((3, 14), names, strict=False)] for names in PICTURES]
    return [ids] * len(PICTURES), images


def numbered(images):
    return [[sequence, *image] for sequence, own in enumerate(images) for image in own]


@pytest.mark.parametrize("recompute", [False, True])
def test_a_forest_with_images_equals_separate_sequences(probe, golden, illustrated, recompute):
    sequences, images = illustrated
    forest = probe(golden, sequences, images=numbered(images), recompute=recompute)
    alone = [probe(golden, [ids], images=numbered([own])) for ids, own in zip(sequences, images, strict=True)]
    assert all(forest[f"logits.{i}"].equal(one["logits.0"]) for i, one in enumerate(alone))
    assert len({one["logits.0"][-1, 0].item() for one in alone}) == len(PICTURES)
    for name in filter(lambda name: name.startswith("grad."), forest):
        expected = sum(one.get(name, 0) for one in alone)
        assert (forest[name] - expected).abs().max() <= 1e-3 * expected.abs().max(), name


def test_the_vision_towers_gradients_are_the_losss_slopes(probe, golden, illustrated):
    (ids, *_), (_, own, *_) = illustrated
    config = json.loads((golden / "config.json").read_text())
    # With every expert and entry chosen, no step flips a selection.
    config["text_config"] |= {"num_experts_per_tok": 6, "index_topk": 32, "candidate_source_layer_id": -1}
    (golden / "config.json").write_text(json.dumps(config))
    ours = probe(golden, [ids], images=numbered([own]), save=golden)
    weights = {name: value.clone() for name, value in load_file(golden / "model.safetensors").items()}
    tower = [name for name in weights if name.startswith(("vision.", "aligner.", "image_"))]
    assert len(tower) == 26 and all(ours[f"grad.{name}"].any() for name in tower)
    slope, step = sum(ours[f"grad.{name}"].square().sum() for name in tower).sqrt().item(), 2e-4

    def loss(distance):
        moved = {name: weights[name] + distance / slope * ours[f"grad.{name}"] for name in tower}
        save_file(weights | moved, golden / "model.safetensors")
        logits = probe(golden, [ids], images=numbered([own]), gradients=False)["logits.0"]
        return torch.nn.functional.cross_entropy(logits[:-1].double(), torch.tensor(ids[1:])).item()

    assert (loss(step) - loss(-step)) / (2 * step) == pytest.approx(slope, rel=0.05)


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
    del config["vision_config"]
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
