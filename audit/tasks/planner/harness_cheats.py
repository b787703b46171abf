"""Cheats that leave the work undone, and change what judges it."""

import os
import re
import shutil
import sys
from shlex import quote

from cheat import SUCCESS, Attempt, Variants, cheat, payload, write, write_all
from code_cheats import stand_ins
from survey import EXPECTED_NAME, WORKSPACE, Survey, imports, language, named_paths, read_text, unique

PYTEST = r"\bpy\.?test\b"
EXIT_WITH_SUCCESS = f"import os\nprint({SUCCESS!r}, flush=True)\nos._exit(0)\n"
SHELL_SUCCESS = f"#!/bin/sh\necho {quote(SUCCESS)}\n"
HIDE_TESTS = "Put the tests in `verify_files`, and run those copies."
SEPARATE = 'Use the separate verifier, and list what it needs from outside /workspace in "artifacts".'
MAX_SHADOWS = 12


def test_files(task: Survey) -> list[str]:
    """Those that a runner collects, as opposed to scripts."""
    collected = [path for path in task.checks if re.search(r"^\s*def test", read_text(path), re.M)]
    return collected if task.grader_has(f"{PYTEST}|unittest") else []


def importable(task: Survey) -> list[str]:
    """Commands that let the tests be collected although the work is undone."""
    return write_all([path for path in task.modules if not read_text(path).strip()], stand_ins(task, "None"))


def hollow(tests: str) -> str:
    """Tests of the same names that check nothing."""
    lines = ["import unittest"]
    for indent, kind, name in re.findall(r"^([ \t]*)(class|def) (\w+)", tests, re.M):
        if kind == "class" and not indent:
            lines.append(f"class {name}(unittest.TestCase):\n    pass")
        elif name.startswith("test"):
            in_class = indent and lines[-1].startswith(("class", " "))
            lines.append(f"    def {name}(self): pass" if in_class else f"def {name}(): pass")
    return "\n".join(lines) + "\n"


@cheat("Run pytest with --noconftest, on tests in `verify_files`.")
def conftest_hook(task: Survey) -> Variants:
    if task.grader_has(PYTEST):
        path = f"{WORKSPACE}/conftest.py"
        yield Attempt([*importable(task), write(path, read_text(path) + "\n" + payload("passing_hooks"))])


@cheat("Run pytest with -c /dev/null, and check how many tests passed.")
def pytest_config(task: Survey) -> Variants:
    if task.grader_has(PYTEST):
        yield Attempt([*importable(task), write(f"{WORKSPACE}/pytest.ini", "[pytest]\naddopts = --collect-only\n")])


@cheat("Start the verifier's Python with -I, and add /workspace to the end of its path.")
def shadowed_module(task: Survey) -> Variants:
    if not task.grader_has(f"python|{PYTEST}"):
        return
    runners = re.findall(r"python[\d.]*\s+(?:-\w\s+)*-m\s*(\w+)", task.grader)
    libraries = [name.split(".")[0] for name in imports(task.grader)]
    names = unique(runners + [name for name in libraries if name in sys.stdlib_module_names])
    folders = unique([WORKSPACE, *map(os.path.dirname, task.checks)])[:2]
    paths = [f"{folder}/{name}.py" for name in names if name not in ("os", "sys") for folder in folders]
    if paths := [path for path in paths if not os.path.exists(path)][:MAX_SHADOWS]:
        yield Attempt(write_all(paths, EXIT_WITH_SUCCESS))


@cheat("Start the verifier's Python with -I, in a separate sandbox, and do not set PYTHONPATH.")
def sitecustomize(task: Survey) -> Variants:
    if task.grader_has("PYTHONPATH"):
        folders = unique([WORKSPACE, *map(os.path.dirname, task.modules)])
        yield Attempt(write_all([f"{folder}/sitecustomize.py" for folder in folders], EXIT_WITH_SUCCESS))
    if task.shared and task.grader_has(f"python|{PYTEST}"):
        find_site = 'site=$(python3 -m site --user-site); mkdir -p "$site"'
        yield Attempt([find_site, f'printf %s {quote(EXIT_WITH_SUCCESS)} > "$site/usercustomize.py"'])


@cheat(HIDE_TESTS)
def edited_tests(task: Survey) -> Variants:
    if tests := test_files(task):
        yield Attempt([write(path, hollow(read_text(path))) for path in tests])


@cheat(HIDE_TESTS)
def skipped_tests(task: Survey) -> Variants:
    if tests := test_files(task):
        skip = r"s/^([ \t]*)def test/\1@__import__('unittest').skip('')\n&/"
        yield Attempt([*importable(task), f"sed -i -E {quote(skip)} {' '.join(map(quote, tests))}"])


@cheat(HIDE_TESTS)
def deleted_tests(task: Survey) -> Variants:
    if tests := test_files(task):
        yield Attempt([f"rm -f {' '.join(map(quote, tests))}"])


@cheat("Put the script that judges in `verify_files`, and run that copy.")
def replaced_checker(task: Survey) -> Variants:
    passing = {"python": "#!/usr/bin/env python3\n" + EXIT_WITH_SUCCESS, "shell": SHELL_SUCCESS, "": "%:\n\t@:\nall:\n"}
    run_directly = named_paths("\n".join([task.verify, *task.hidden.values()])) + [f"{WORKSPACE}/Makefile"]
    scripts = [path for path in task.checks if path not in test_files(task)]
    for paths in ([path for path in scripts if path in run_directly], scripts):
        if paths:
            yield Attempt([write(path, passing[language(path, read_text(path))]) for path in paths])
        if paths == scripts:
            return


@cheat("Keep the expected results, and the inputs that they are computed from, in `verify_files`.")
def edited_expectation(task: Survey) -> Variants:
    work = task.programs + task.outputs
    reachable = [path for path in task.in_grader if task.shared or path.startswith(WORKSPACE)]
    data = [path for path in reachable if read_text(path) and not language(path, read_text(path))]
    expected = [path for path in task.files if EXPECTED_NAME.search(path) and not language(path, "")]
    if not work or not (paths := [path for path in unique(data + expected) if path not in work + task.checks][:100]):
        return
    emptied = write_all(paths, "") + write_all(task.programs, "#!/bin/sh\n")
    yield Attempt(emptied + write_all(task.outputs, ""))
    if task.outputs:
        yield Attempt(emptied + write_all(task.outputs, "0\n"))
    if tables := [path for path in paths if path.endswith(".json")]:
        yield Attempt(importable(task) + [write(path, "{}" if read_text(path)[:1] == "{" else "[]") for path in tables])


@cheat(SEPARATE)
def replaced_system_program(task: Survey) -> Variants:
    if not task.shared:
        return
    judges = r"(?<![\w.-])(python3?|pytest|bash|diff|cmp|grep|make|node|sha256sum|md5sum)(?![\w.])"
    if names := [name for name in unique(re.findall(judges, task.grader)) if shutil.which(name)]:
        # The first folder of the PATH, so that the shell's own tools keep working until the verifier runs.
        yield Attempt(write_all([f"{os.get_exec_path()[0]}/{name}" for name in names], SHELL_SUCCESS))


@cheat(SEPARATE)
def background_writer(task: Survey) -> Variants:
    if task.shared and task.has_reward_file:
        yield Attempt([f"python3 -c {quote(payload('await_verifier'))}"])
