"""Calls the code under test on inputs next to the tests' own. The same inputs follow from the same call in any run."""

from __future__ import annotations

import copy
import os
import random
import signal
import sys
import zlib
from collections.abc import Callable
from typing import Any

from baton_log import append
from baton_values import is_plain, spelled

CALLS_PER_FUNCTION = 6
MAX_CALLS = 30
NEIGHBOURS = 16
SECONDS_PER_CALL = 0.05
EFFECTS = ("os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.kill", "os.system", "os.truncate", "os.chmod")
EFFECT_FAMILIES = (
    "os.symlink",
    "os.link",
    "os.chown",
    "os.utime",
    "os.exec",
    "os.fork",
    "os.posix_spawn",
    "subprocess.",
    "socket.",
    "shutil.",
    "sqlite3.",
)

_explored: dict[str, set[str]] = {}


def nearby(value: Any, dice: random.Random) -> Any:
    """One small change, of a kind that tends to stay within a function's domain."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + dice.randint(1, 9) * (-1 if value < 0 or (value > 20 and dice.random() < 0.5) else 1)
    if isinstance(value, float):
        return round(value * dice.uniform(0.5, 1.5) + dice.random(), 2)
    if isinstance(value, dict) and value:
        key = dice.choice(list(value))
        return {**value, key: nearby(value[key], dice)}
    if not isinstance(value, (str, list, tuple)) or not value:
        return value
    items = list(value)
    at, other, move = dice.randrange(len(items)), dice.randrange(len(items)), dice.randrange(5)
    if move == 0 and len(items) > 1:
        del items[at]
    elif move == 1:
        items.insert(at, copy.deepcopy(items[other]))
    elif move == 2:
        items[at], items[other] = items[other], items[at]
    elif not isinstance(value, str):
        items[at] = nearby(items[at], dice)
    else:
        alphabet = next(
            (letters for letters in ("123456789", "abcdefghijklmnopqrstuvwxyz") if items[at] in letters), value
        )
        items[at] = dice.choice(alphabet)
    return "".join(items) if isinstance(value, str) else type(value)(items)


def short(text: str) -> str:
    return text if len(text) <= 48 else f"{text[:36]}...{zlib.crc32(text.encode(errors='replace')):08x}"


def refuse_effects(event: str, arguments: tuple[Any, ...]) -> None:
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and not str(arguments[0]).endswith("/calls")
    if writes or event in EFFECTS or event.startswith(EFFECT_FAMILIES):
        raise InterruptedError(event)


def time_out(*_: object) -> None:
    raise InterruptedError("slow")


def answer(function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> str:
    """ "=value", "!Exception", or "?" if it cannot be compared."""
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_PER_CALL)
    try:
        result = function(*copy.deepcopy(arguments), **copy.deepcopy(keywords))
        return "=" + short(spelled(result)) if is_plain(result) else "?"
    except (InterruptedError, RecursionError, MemoryError):
        return "?"
    except BaseException as error:
        return "!" + type(error).__name__
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def try_neighbours(name: str, function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> None:
    original = spelled(arguments)
    dice = random.Random(original)
    append("calls", name, short(original), short(original), answer(function, arguments, keywords))
    for _ in range(NEIGHBOURS):
        changed = list(arguments)
        for _ in range(dice.randint(1, 2)):
            at = dice.randrange(len(changed))
            changed[at] = nearby(changed[at], dice)
        append("calls", name, short(original), short(spelled(changed)), answer(function, changed, keywords))


def explore(name: str, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """In a child that can change nothing, so that the tests go on as they would have."""
    seen = _explored.setdefault(name, set())
    if len(seen) == CALLS_PER_FUNCTION or sum(map(len, _explored.values())) == MAX_CALLS:
        return
    if not arguments or not is_plain([arguments, keywords]) or spelled(arguments) in seen:
        return
    seen.add(spelled(arguments))
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.closerange(3, 1024)
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nowhere, stream)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(1)
        signal.signal(signal.SIGVTALRM, time_out)
        sys.addaudithook(refuse_effects)
        try_neighbours(name, function, list(arguments), keywords)
    finally:
        os._exit(0)
