"""What rank 0 of an external trainer does alone: it holds the lease, and keeps the run's folders.

It deletes only folders that it listed before a call which the coordinator then accepted. A successor's cannot be among
those, however long this process is stopped in between.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ._batch import Batch, to_batch
from ._errors import LeaseLost, ServiceFailure
from ._folders import FolderSeries, complete_model, find_damage
from ._lease import Lease
from ._messages import enum_name


@dataclass(frozen=True)
class TrainerSettings:
    """The job's keys that concern a trainer. Baton applies none of them for yours."""

    model_folder: Path  # The model that the job began with, in Hugging Face layout.
    model_name: str
    random_init: bool
    seed: int
    device: str
    deterministic: bool
    clip_low: float
    clip_high: float
    loss_aggregation: Literal["token_mean", "sequence_mean", "constant"]
    max_tokens: int
    kl_weight: float
    betas: tuple[float, float]
    epsilon: float
    weight_decay: float
    max_grad_norm: float
    micro_batch_tokens: int
    routing_replay: bool
    lora_rank: int
    lora_alpha: float
    lora_targets: tuple[str, ...]
    grace_seconds: float


@dataclass(frozen=True)
class Start:
    checkpoint: Path | None
    updates: int  # That the checkpoint holds.
    publish: bool


@dataclass(frozen=True)
class Assignment:
    batch: Batch | None  # None when training is over.
    publish: bool  # These two follow the batch's commit.
    checkpoint: bool


def _to_settings(spec: Any) -> TrainerSettings:
    def written(name: str) -> float:
        """As the job file has it, before it became a float32."""
        return float(f"{getattr(spec.trainer, name):.7g}")

    return TrainerSettings(
        model_folder=Path(spec.model.folder),
        model_name=spec.model.name,
        random_init=spec.model.random_init,
        seed=spec.model.seed,
        device=spec.model.device,
        deterministic=spec.trainer.deterministic,
        clip_low=written("clip_low"),
        clip_high=written("clip_high"),
        loss_aggregation=enum_name(spec.trainer, "aggregation"),
        max_tokens=spec.trainer.constant_length,
        kl_weight=written("kl_weight"),
        betas=(written("beta1"), written("beta2")),
        epsilon=written("epsilon"),
        weight_decay=written("weight_decay"),
        max_grad_norm=written("max_grad_norm"),
        micro_batch_tokens=spec.trainer.micro_batch_tokens,
        routing_replay=spec.trainer.routing_replay,
        lora_rank=spec.trainer.lora_rank,
        lora_alpha=written("lora_alpha"),
        lora_targets=tuple(spec.trainer.lora_targets),
        grace_seconds=spec.grace_seconds,
    )


class TrainerRole:
    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.settings = _to_settings(lease.spec)
        self._folder = Path(lease.spec.trainer.checkpoint_folder)
        self._checkpoints = FolderSeries(self._folder, "update", durable=True)
        # After a crash the next trainer publishes afresh, so these need not survive one.
        self._weights = FolderSeries(self._folder, "weights", durable=False)
        self._published: list[str] = []
        self._leasing: Any = None
        config = json.loads((self.settings.model_folder / "config.json").read_bytes())
        self._experts_per_token: int = config.get("text_config", config).get("num_experts_per_tok") or 1

    def rewind(self) -> Start:
        """Goes back to the last checkpoint that is not damaged."""
        found = self._checkpoints.names()
        reply = self.lease.call("Rewind")
        while (name := reply.checkpoint.name) and (damage := find_damage(self._folder / name)):
            reply = self.lease.call("Rewind", damaged=name, damage=damage.encode(errors="replace").decode())
            if reply.checkpoint.name == name:
                raise ServiceFailure(damage)
        self._checkpoints.delete(found - set(reply.kept.names))
        return Start(self._folder / name if name else None, reply.checkpoint.updates, reply.write_weights)

    def poll(self, timeout: float) -> Assignment | None:
        if self._leasing is None:
            self._leasing = self.lease.begin("LeaseBatch")
        if (reply := self.lease.result(self._leasing, timeout)) is None:
            return None
        self._leasing = None
        if not reply.HasField("batch"):
            self._weights.delete(self._weights.names())
            return Assignment(None, publish=False, checkpoint=False)
        return Assignment(to_batch(reply, self._experts_per_token), reply.write_weights, reply.checkpoint)

    def commit(self, update: int, metrics: dict[str, float]) -> None:
        self.lease.call("CommitStep", update=update, metrics=metrics)

    def begin_weights(self, updates: int) -> Path:
        return self._weights.begin(updates, self.lease.epoch)

    def publish(self, updates: int, unfinished: Path) -> None:
        complete_model(unfinished, self.settings.model_folder, with_tokenizer=False)
        folder, checksum = self._weights.finish(unfinished)
        older = self._weights.names()
        weights = {"updates": updates, "location": str(folder), "checksum": checksum, "checksum_of_files": True}
        self._report(self._weights, folder, "PublishWeights", weights=weights)
        self._published = [*self._published[-1:], folder.name]  # A worker may still be reading the one before.
        self._weights.delete(older - set(self._published))

    def begin_checkpoint(self, updates: int) -> Path:
        return self._checkpoints.begin(updates, self.lease.epoch)

    def report_checkpoint(self, updates: int, unfinished: Path) -> None:
        complete_model(unfinished, self.settings.model_folder, with_tokenizer=True)
        folder, _ = self._checkpoints.finish(unfinished)
        older = self._checkpoints.names()
        checkpoint = {"updates": updates, "name": folder.name}
        kept = self._report(self._checkpoints, folder, "ReportCheckpoint", checkpoint=checkpoint)
        self._checkpoints.delete(older - set(kept.names))

    def _report(self, series: FolderSeries, folder: Path, method: str, **fields: Any) -> Any:
        """After any error but this very call's refusal, the ledger may point at the folder."""
        call = self.lease.begin(method, **fields)
        try:
            return self.lease.result(call)
        except LeaseLost:
            if call.code().name == "FAILED_PRECONDITION":
                series.delete([folder.name])
            raise
