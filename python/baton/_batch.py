"""What an external trainer is given to learn from."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class TrainingSequence:
    """Entry i of each array belongs to token i, which the model predicts from the tokens before it."""

    tokens: NDArray[np.int64]
    loss_weights: NDArray[np.float32]  # In a policy batch, 1 where the token is to be trained and else 0.
    logprobs: NDArray[np.float32]  # The sampler's, after temperature and top-p. 0 where it was not sampled.
    weight_versions: NDArray[np.int64]  # 0 where it was not sampled.
    top_p_sizes: NDArray[np.int64]  # How many tokens top-p kept. 0 where it was not sampled, or top-p is off.
    # [positions, MoE layers, experts per token], for input positions from 0; -1 where a layer was skipped.
    routing: NDArray[np.int32] | None
    images: tuple[tuple[int, bytes], ...]  # The position of each span's first token, and a PNG or JPEG file.
    advantage: float
    reward: float | None  # These three are None in a supervised batch.
    rollout: str | None  # Its id, as exported.
    group: int | None


@dataclass(frozen=True, eq=False)
class PaddedBatch:
    """A row for each sequence, padded on the right with zeros. All are [sequences, tokens] but `advantages`."""

    tokens: NDArray[np.int64]
    attention_mask: NDArray[np.int64]
    loss_weights: NDArray[np.float32]
    logprobs: NDArray[np.float32]
    weight_versions: NDArray[np.int64]
    top_p_sizes: NDArray[np.int64]
    advantages: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Batch:
    """The data of one optimiser step. It can be pickled."""

    update: int  # Counts from 1 across the run, the warm start included.
    step: int  # The RL step that it makes. 0 in the warm start.
    objective: Literal["policy", "supervised"]
    sequences: tuple[TrainingSequence, ...]
    total_loss_weight: float  # Of the whole step, also in a part of it: the denominator of a token mean.
    learning_rate: float  # From the job's schedule.
    temperature: float  # Divide the logits by it.
    top_p: float
    first_of_phase: bool  # The first batch of the warm start, or of RL: start the optimiser afresh.
    redone: bool  # A trainer that was lost had committed it, but no checkpoint holds it.

    def padded(self) -> PaddedBatch:
        width = max((len(sequence.tokens) for sequence in self.sequences), default=0)

        def stack(rows: list[Any], dtype: Any) -> Any:
            table = np.zeros((len(rows), width), dtype)
            for index, row in enumerate(rows):
                table[index, : len(row)] = row
            return table

        return PaddedBatch(
            tokens=stack([one.tokens for one in self.sequences], np.int64),
            attention_mask=stack([np.ones(len(one.tokens)) for one in self.sequences], np.int64),
            loss_weights=stack([one.loss_weights for one in self.sequences], np.float32),
            logprobs=stack([one.logprobs for one in self.sequences], np.float32),
            weight_versions=stack([one.weight_versions for one in self.sequences], np.int64),
            top_p_sizes=stack([one.top_p_sizes for one in self.sequences], np.int64),
            advantages=np.array([one.advantage for one in self.sequences], np.float32),
        )

    def split(self, parts: int) -> list[Batch]:
        """Exactly `parts` batches with about as many tokens each, before padding.

        Every rank gets the same result. Only if there are fewer sequences than parts are some empty.
        """
        if parts < 1:
            raise ValueError(f"a batch cannot be split into {parts} parts")
        shares: list[list[TrainingSequence]] = [[] for _ in range(parts)]
        sizes = [0] * parts
        for sequence in sorted(self.sequences, key=lambda one: -len(one.tokens)):
            smallest = sizes.index(min(sizes))
            shares[smallest].append(sequence)
            sizes[smallest] += len(sequence.tokens)
        return [dataclasses.replace(self, sequences=tuple(share)) for share in shares]

    def micro_batches(self, max_tokens: int, *, ranks: int = 1) -> list[Batch]:
        """Batches of sequences of like length, each at most `max_tokens` when padded. A longer one is alone in its own.

        Their number is a multiple of `ranks`, so that with `[rank::ranks]` every rank makes as many passes, as FSDP
        needs. Where there are too few sequences for that, the last hold a copy of the shortest, with no loss weight.
        """
        if max_tokens < 1 or ranks < 1:
            raise ValueError(f"max_tokens and ranks must be at least 1, not {max_tokens} and {ranks}")
        ordered = sorted(self.sequences, key=lambda one: -len(one.tokens))
        parts: list[list[TrainingSequence]] = []
        for sequence in ordered:
            if not parts or (len(parts[-1]) + 1) * len(parts[-1][0].tokens) > max_tokens:
                parts.append([])
            parts[-1].append(sequence)
        while len(parts) % ranks:
            fullest = max(parts, key=len)
            if half := len(fullest) // 2:
                parts.append(fullest[-half:])
                del fullest[-half:]
            else:
                parts.append([dataclasses.replace(ordered[-1], loss_weights=np.zeros_like(ordered[-1].loss_weights))])
        return [dataclasses.replace(self, sequences=tuple(part)) for part in parts]


def to_batch(reply: Any, experts_per_token: int) -> Batch:
    """`reply` is a LeaseBatchReply that has a batch."""
    batch = reply.batch
    is_policy = batch.objective == batch.POLICY
    image_files = list(batch.image_files)

    def to_sequence(message: Any) -> TrainingSequence:
        def per_token(values: Any, dtype: Any) -> Any:
            return np.fromiter(values, dtype, len(values)) if values else np.zeros(len(message.tokens), dtype)

        routing: Any = np.fromiter(message.routing.experts, np.int32, len(message.routing.experts))
        return TrainingSequence(
            tokens=per_token(message.tokens, np.int64),
            loss_weights=per_token(message.loss_weights, np.float32),
            logprobs=per_token(message.logprobs, np.float32),
            weight_versions=per_token(message.weight_versions, np.int64),
            top_p_sizes=per_token(message.top_p_sizes, np.int64),
            routing=routing.reshape(message.routing.positions, -1, experts_per_token) if routing.size else None,
            images=tuple((image.position, image_files[image.file]) for image in message.images),
            advantage=message.advantage,
            reward=message.reward if message.HasField("reward") else None,
            rollout=str(message.rollout) if is_policy else None,
            group=message.group if is_policy else None,
        )

    sequences = tuple(map(to_sequence, batch.sequences))
    return Batch(
        update=batch.update,
        step=reply.step,
        objective="policy" if is_policy else "supervised",
        sequences=sequences,
        total_loss_weight=sum(float(sequence.loss_weights.sum(dtype=np.float64)) for sequence in sequences),
        learning_rate=batch.learning_rate,
        temperature=batch.sampling.temperature or 1.0,
        top_p=batch.sampling.top_p or 1.0,
        first_of_phase=batch.first_of_phase,
        redone=reply.redone,
    )
