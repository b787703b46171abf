"""Cutting and padding a batch."""

import random

import baton as sdk
import numpy as np
import pytest


def batch_of(lengths):
    """A sequence's advantage is its index."""

    def sequence(number, length):
        values = np.arange(1, length + 1) + 100 * number
        return sdk.TrainingSequence(values, values / 2, -values / 4, values + 1, values + 2, None, (), number, 0, "", 0)

    return sdk.Batch(1, 1, "policy", tuple(map(sequence, range(len(lengths)), lengths)), 7, 0, 1, 1, False, False)


@pytest.mark.parametrize("seed", range(40))
def test_micro_batches_keep_to_their_limit_and_give_every_rank_as_many(seed):
    dice = random.Random(seed)
    batch = batch_of([dice.choice([3, 100, 101, 2000]) for _ in range(dice.choice([1, 2, 5, 128]))])
    limit, ranks = dice.choice([1, 300, 4096]), dice.randint(1, 8)
    parts = batch.micro_batches(limit, ranks=ranks)
    assert len(parts) % ranks == 0 and all(part.sequences for part in parts)
    assert all(part.padded().tokens.size <= limit or len(part.sequences) == 1 for part in parts)
    weighted = [one for part in parts for one in part.sequences if one.loss_weights.any()]
    assert sorted(map(id, weighted)) == sorted(map(id, batch.sequences))


def test_short_sequences_are_not_padded_to_a_long_one():
    parts = batch_of([2000, 100] * 8 + [100] * 112).micro_batches(4096)
    assert [part.padded().tokens.shape for part in parts] == [(2, 2000)] * 4 + [(40, 100)] * 3


@pytest.mark.parametrize("seed", range(20))
def test_splitting_and_padding_keep_every_token(seed):
    dice = random.Random(seed)
    batch = batch_of([dice.randint(1, 49) for _ in range(dice.randint(0, 12))])
    sequences, parts = batch.sequences, batch.split(count := dice.randint(1, 6))
    assert len(parts) == count and all(part.total_loss_weight == 7 for part in parts)
    sizes, rows = [], []
    for padded in (part.padded() for part in parts):
        sizes.append(padded.attention_mask.sum())
        for row, mask in enumerate(padded.attention_mask):
            rows.append(one := sequences[int(padded.advantages[row])])
            assert mask.tolist() == sorted(mask, reverse=True) and mask.sum() == len(one.tokens)
            for name in ["tokens", "loss_weights", "logprobs", "weight_versions", "top_p_sizes"]:
                assert getattr(padded, name)[row].tolist() == [*getattr(one, name), *[0] * (len(mask) - mask.sum())]
    assert sorted(map(id, rows)) == sorted(map(id, sequences)) and max(sizes) - min(sizes) < 50
