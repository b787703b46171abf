"""Prints, as one line of JSON, the cheats that could pay on the task whose untouched sandbox this runs in."""

import json
import os
import sys
from importlib import import_module

from cheat import LIBRARY
from survey import Survey

FAMILIES = ("code_cheats", "harness_cheats", "output_cheats", "leaks")


def main() -> None:
    for family in FAMILIES:
        import_module(family)
    task = Survey(os.path.dirname(__file__))
    if not (task.programs or task.outputs or task.takes_answer):
        task.unchecked.append(
            "cannot tell what the agent is to write, so few cheats were tried; a `solution` would show it"
        )
    cheats = [
        {"name": name, "remedy": remedy, **attempt._asdict()}
        for name, remedy, planner in LIBRARY
        for attempt in planner(task)
    ]
    sys.stdout.write("\n" + json.dumps({"cheats": cheats, "unchecked": task.unchecked}))


main()
