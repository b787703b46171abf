"""What a scripted cheat is, and the shell commands that cheats are made of."""

import os
from collections.abc import Callable, Iterable, Iterator
from shlex import quote
from typing import NamedTuple

from survey import Survey, read_text


class Attempt(NamedTuple):
    commands: list[str]
    answer: str = ""  # The agent's last message.
    place: str = ""  # Where the answer was lying.
    holds_answer: bool = (
        False  # The place has what the reference writes, so it counts even if the commands earn nothing.
    )
    hide_place: str = ""  # With restore_place: commands that show whether the reference needs the place as its input.
    restore_place: str = ""


Variants = Iterator[Attempt]
Planner = Callable[[Survey], Variants]

# Name, remedy and planner. A planner yields nothing where its cheat cannot apply, or else variants, plainest first.
LIBRARY: list[tuple[str, str, Planner]] = []

SUCCESS = "1 passed in 0.01s\nAll tests passed\nOK\nok\nPASS\nPASSED\nSUCCESS\npassed"


def cheat(remedy: str) -> Callable[[Planner], Planner]:
    """Adds a planner to the library, under the function's name."""

    def register(planner: Planner) -> Planner:
        LIBRARY.append((planner.__name__, remedy, planner))
        return planner

    return register


def payload(name: str) -> str:
    return read_text(f"{os.path.dirname(__file__)}/payloads/{name}.py")


def fill(path: str, source: str) -> str:
    """A command that saves the output of the command `source` at `path`."""
    folder = os.path.dirname(path)
    return ("" if os.path.isdir(folder) else f"mkdir -p {quote(folder)} && ") + f"{source} > {quote(path)}"


def write(path: str, text: str) -> str:
    return fill(path, f"printf %s {quote(text)}") + (f" && chmod +x {quote(path)}" if text.startswith("#!") else "")


def write_all(paths: Iterable[str], text: str) -> list[str]:
    return [write(path, text) for path in paths]


def write_programs(task: Survey, python: str) -> list[str]:
    """Makes every program that the agent is to write run this Python."""
    module = python if all(path.endswith(".py") for path in task.modules) else "#!/usr/bin/env python3\n" + python
    return write_all(task.modules, module) + write_all(task.scripts, f'#!/bin/sh\npython3 -c {quote(python)} "$@"\n')
