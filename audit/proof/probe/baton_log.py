"""The probe's settings, its log, and whose code is whose. audit/proof/test_probe.cc is the other end of both files.

It imports next to nothing, since every Python process of the verifier loads it.
"""

from __future__ import annotations

import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))
MAX_LOG_BYTES = 60_000
LIBRARIES = (FOLDER, os.path.dirname(os.__file__), "<")

SETTINGS: dict[str, set[str]] = {key: set() for key in ("test", "doctest", "agent", "answers", "mode", "workspace")}
with open(FOLDER + "/settings", encoding="utf-8", errors="surrogateescape") as _settings:
    for _line in _settings:
        _key, _, _value = _line.rstrip("\n").partition("\t")
        SETTINGS[_key].add(_value)

SABOTAGE = "sabotage" in SETTINGS["mode"]
WORKSPACE = min(SETTINGS["workspace"], default="/workspace") + "/"
_noted: set[tuple[str, ...]] = set()


def append(name: str, *fields: str) -> bool:
    """Adds a line at once, since the process may not exit in good order. False if the log is full."""
    line = "\t".join(field[:300].replace("\t", " ").replace("\n", " ") for field in fields) + "\n"
    log = os.open(f"{FOLDER}/{name}", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        return os.fstat(log).st_size < MAX_LOG_BYTES and os.write(log, line.encode(errors="replace")) > 0
    finally:
        os.close(log)


def note(*fields: str) -> None:
    if fields not in _noted:
        _noted.add(fields)
        append("events", *fields)


def full_path(filename: str) -> str:
    return os.path.normpath(os.path.join(WORKSPACE, filename))


def is_agents(filename: str) -> bool:
    return full_path(filename) in SETTINGS["agent"]


def is_library(filename: str) -> bool:
    return filename.startswith(LIBRARIES) or "-packages/" in filename


def is_submitted(filename: str) -> bool:
    """Whether it is code under test, changed by the agent or not."""
    path = full_path(filename)
    return is_agents(path) or (path.startswith(WORKSPACE) and path not in SETTINGS["test"] and filename[:1] != "<")


def file_of(thing: object) -> str:
    """Where a function, a method, a wrapped function or an object's class was defined."""
    try:
        code = getattr(getattr(thing, "__wrapped__", thing), "__code__", None)
        if code is not None:
            return str(code.co_filename)
        return str(getattr(sys.modules.get(type(thing).__module__), "__file__", None) or "<unknown>")
    except Exception:
        return "<unknown>"
