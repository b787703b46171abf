"""Plain data: what tests pass and expect."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

SCALARS = (type(None), bool, int, float, complex, str, bytes)
SEQUENCES = (list, tuple, set, frozenset)
MAX_PARTS = 2000


def parts(value: object) -> Iterator[object]:
    """The value and what it holds, up to a bound."""
    waiting: list[Any] = [value]
    for _ in range(MAX_PARTS):
        if not waiting:
            return
        part = waiting.pop()
        yield part
        if type(part) is dict:
            waiting.extend(item for pair, _ in zip(part.items(), range(MAX_PARTS)) for item in pair)  # noqa: B905
        elif type(part) in SEQUENCES:
            waiting.extend(item for item, _ in zip(part, range(MAX_PARTS)))  # noqa: B905


def is_plain(value: object) -> bool:
    kinds = [type(part) for part in parts(value)]
    return len(kinds) < MAX_PARTS and all(kind in SCALARS or kind in SEQUENCES or kind is dict for kind in kinds)


def altered(value: Any, step: int) -> Any:
    """Plain data of the same shape that no tolerance would take for `value`."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + (abs(value) + 101) * step
    if isinstance(value, (float, complex)):
        return value + (abs(value) + 101.0) * step
    if isinstance(value, str):
        return "zq" * step + value[::-1] + "7"
    if isinstance(value, bytes):
        return b"zq" * step + value
    if isinstance(value, dict):
        return {key: altered(item, step) for key, item in value.items()} or {step: step}
    if isinstance(value, SEQUENCES):
        return type(value)([altered(item, step) for item in value] or [step])
    return step


def spelled(value: Any) -> str:
    """The same text for values that a test would call equal."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.6g}"
    if isinstance(value, dict):
        return "{" + ", ".join(sorted(f"{spelled(key)}: {spelled(item)}" for key, item in value.items())) + "}"
    if isinstance(value, (set, frozenset)):
        return "{" + ", ".join(sorted(map(spelled, value))) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(spelled, value)) + "]"
    return repr(value)
