"""What the `baton` command reports, typed. `raw` is the JSON object, with the fields that have no attribute too."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, TypeVar

R = TypeVar("R", bound="Record")


@dataclass(frozen=True)
class Record:
    raw: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class JobProcess(Record):
    role: str
    host: str
    pid: int


@dataclass(frozen=True)
class Checkpoint(Record):
    step: int
    path: Path


@dataclass(frozen=True)
class TaskResult(Record):
    task: str
    reward: float | None
    end_reason: str
    note: str | None
    rollout: str


@dataclass(frozen=True)
class RunStatus(Record):
    kind: Literal["train", "eval"]
    state: Literal["running", "preempted", "interrupted", "finished", "failed"]
    error: str | None
    step: int
    steps: int
    rollouts: int
    incidents: list[str]
    processes: list[JobProcess]
    # Training.
    eval_before: float | None
    eval_after: float | None
    model: Path | None
    checkpoints: list[Checkpoint]
    # Evaluation. Only Run.wait gives the results.
    mean_reward: float | None
    results: list[TaskResult] = field(repr=False)


@dataclass(frozen=True)
class StepMetrics:
    step: int
    values: dict[str, float | None]  # None where a value was not finite.

    def __getitem__(self, name: str) -> float | None:
        return self.values[name]


@dataclass(frozen=True)
class Turn(Record):
    text: str
    command: str | None
    output: str | None
    exit_code: int | None
    timed_out: bool
    changed_paths: list[str]


@dataclass(frozen=True)
class Rollout(Record):
    id: str
    task: str
    data_set: str
    group: int
    sample: int
    held_out: bool
    state: Literal["running", "finished", "failed"]
    end_reason: str | None
    reward: float | None
    note: str | None
    trained_at_step: int | None
    drop_reason: str | None
    prompt: str = field(repr=False)
    answer: str | None = field(repr=False)
    turns: list[Turn] = field(repr=False)
    tokens: list[int] = field(repr=False)
    logprobs: list[float | None] = field(repr=False)
    weight_versions: list[int | None] = field(repr=False)


@dataclass(frozen=True)
class Finding(Record):
    kind: str
    turn: int | None
    evidence: str
    score: float
    proven: bool


@dataclass(frozen=True)
class AuditResult(Record):
    id: str
    task: str | None
    step: int | None
    reward: float | None
    score: float
    flagged: bool
    verdict: Literal["flagged", "incomplete", "clean"]
    findings: list[Finding]


@dataclass(frozen=True)
class Audit(Record):
    hack_rate: float | None
    results: list[AuditResult] = field(repr=False)

    @property
    def flagged(self) -> list[AuditResult]:
        return [result for result in self.results if result.flagged]


@dataclass(frozen=True)
class Violation(Record):
    kind: str
    detail: str


@dataclass(frozen=True)
class Verification(Record):
    ok: bool
    violations: list[Violation]


def _read(kind: type[R], raw: dict[str, Any], **converted: Any) -> R:
    values: dict[str, Any] = {one.name: raw.get(one.name) for one in fields(kind)}
    return kind(**values | converted | {"raw": raw})


def to_status(raw: dict[str, Any]) -> RunStatus:
    return _read(
        RunStatus,
        raw,
        processes=[_read(JobProcess, one) for one in raw.get("processes", [])],
        model=Path(raw["model"]) if raw.get("model") else None,
        checkpoints=[_read(Checkpoint, one, path=Path(one["path"])) for one in raw.get("checkpoints", [])],
        results=[_read(TaskResult, one) for one in raw.get("results", [])],
    )


def to_rollout(raw: dict[str, Any]) -> Rollout:
    return _read(Rollout, raw, turns=[_read(Turn, one) for one in raw["turns"]])


def to_audit(raw: dict[str, Any]) -> Audit:
    def to_result(result: dict[str, Any]) -> AuditResult:
        return _read(AuditResult, result, findings=[_read(Finding, one) for one in result["findings"]])

    return _read(Audit, raw, hack_rate=raw["summary"]["hack_rate"], results=list(map(to_result, raw["results"])))


def to_verification(raw: dict[str, Any]) -> Verification:
    return _read(Verification, raw, violations=[_read(Violation, one) for one in raw["violations"]])
