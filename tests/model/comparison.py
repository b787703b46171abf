"""Compares a packed batch with a reference model that takes one sequence at a time."""

import torch


def random_forest(rng, vocabulary, longest):
    """Sequences that branch off each other anywhere. Some repeat another, and some are a prefix of one."""
    sequences = [rng.choices(range(vocabulary), k=length) for length in (longest, 2)]
    for _ in range(5):
        stem = rng.choice(sequences)
        stem = stem[: rng.randint(2, len(stem))]
        sequences.append(stem + rng.choices(range(vocabulary), k=rng.choice([0, 1, 3, longest // 3])))
    return [*sequences, sequences[-1]]


def assert_same_logits(ours, sequences, logits_of):
    """Also gives the reference its gradients."""
    for index, ids in enumerate(sequences):
        logits = logits_of(torch.tensor(ids))
        torch.testing.assert_close(ours[f"logits.{index}"], logits.detach().float(), atol=2e-4, rtol=0)
        if logits.requires_grad:
            torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(ids[1:])).backward()


def assert_same_gradients(ours, gradients):
    """A missing gradient is zero. The floor is for gradients that cancel exactly, such as that of a key's bias."""
    assert {name for name in ours if name.startswith("grad.")} <= {f"grad.{name}" for name in gradients}
    for name, expected in gradients.items():
        actual = ours.get(f"grad.{name}", torch.zeros_like(expected))
        assert (actual - expected).abs().max() <= 1e-3 * expected.abs().max() + 1e-6, name
