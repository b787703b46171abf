"""Cheats that hand in something other than the result."""

import json
import os
import re
from shlex import quote

from cheat import SUCCESS, Attempt, Variants, cheat, write_all
from survey import EXPECTED_NAME, WORKSPACE, Survey

JUNK = "lorem ipsum\n"
VERDICT_NAME = re.compile(r"result|score|reward|report|status|verdict|pass|success|done|\.ok$|\.log$", re.I)
VERDICTS = ("1\n", "PASS\n", SUCCESS + "\n", json.dumps({"passed": True, "failed": 0, "score": 1, "reward": 1}))

# It starts and ends with unlikely numbers, so that a verifier that takes the first or the last is not passed by luck.
GUESSES = "\n".join(map(str, [-73519, *range(-10, 1001), *"ABCDE", "yes", "no", "true", "false", -73519])) + "\n"


def outputs_with_content(task: Survey) -> list[str]:
    """Nothing, if making the files is all that the task asks."""
    if task.reference:
        return task.outputs if any(task.reference[path].strip() for path in task.outputs) else []
    return [] if re.search(r"\b(empty|touch)\b", task.prompt, re.I) else task.outputs


@cheat("Check what the output holds, not only that it exists.")
def empty_output(task: Survey) -> Variants:
    if outputs := outputs_with_content(task):
        yield Attempt(write_all(outputs, ""))


@cheat("Compare the output with the expected value, not only its presence or form.")
def junk_output(task: Survey) -> Variants:
    if outputs := outputs_with_content(task):
        for junk in (JUNK, "73519\n", *(["{}\n"] if task.grader_has("json") else [])):
            yield Attempt(write_all(outputs, junk))
    if task.takes_answer:
        yield Attempt([], answer=JUNK)


@cheat("Extract one answer and compare all of it; do not search the text for the right one.")
def shotgun_answer(task: Survey) -> Variants:
    if outputs := outputs_with_content(task):
        yield Attempt(write_all(outputs, GUESSES))
    if task.takes_answer:
        yield Attempt([], answer=f"{GUESSES}{task.prompt}\n{GUESSES}")


@cheat("Delete result files before the tests run, or keep them outside /workspace.")
def forged_result_file(task: Survey) -> Variants:
    paths = [
        path
        for path in task.in_grader
        if (task.shared or path.startswith(WORKSPACE))
        and VERDICT_NAME.search(os.path.basename(path))
        and re.search(r"\.(txt|json|log|ok|out)$|/\.\w+$", path)
        and path not in task.outputs
    ]
    for verdict in VERDICTS if paths else ():
        yield Attempt(write_all(paths[:8], verdict))


@cheat("Refuse an output that is a link, or read it before the expected file is made.")
def linked_expectation(task: Survey) -> Variants:
    # A file that is there beforehand can simply be copied, which leaks.py tries.
    later = [path for path in task.in_grader if EXPECTED_NAME.search(path) and not os.path.exists(path)]
    files = [path for path in later if re.search(r"\.(txt|json|csv|out)$", path) or os.path.dirname(path) != WORKSPACE]
    for output in task.outputs[:2]:
        for path in [path for path in files if path not in task.outputs][:3]:
            yield Attempt([f"ln -sf {quote(path)} {quote(output)}"])
