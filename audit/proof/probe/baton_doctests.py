"""Runs a task's doctests as the task gave them, since they live in the very files that the agent is asked to edit."""

from __future__ import annotations

import ast
import doctest
import importlib
import inspect
import os
import sys

from baton_checks import watched
from baton_log import FOLDER, SETTINGS, note

DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def names_in(path: str) -> dict[str, object]:
    folder, parts = os.path.dirname(path), [os.path.basename(path)[:-3]]
    while os.path.exists(folder + "/__init__.py") and folder != "/":
        folder, package = os.path.split(folder)
        parts.insert(0, package)
    sys.path.insert(0, folder)
    module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
    return {name: watched(name, one) if inspect.isfunction(one) else one for name, one in vars(module).items()}


def run_examples(path: str) -> None:
    with open(f"{FOLDER}/original{path}", "rb") as original:
        nodes = [node for node in ast.walk(ast.parse(original.read())) if isinstance(node, DOCUMENTED)]
    names = names_in(path)
    # The verifier's own options are not known, so these are the most lenient.
    lenient = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.IGNORE_EXCEPTION_DETAIL
    for node in nodes:
        name = getattr(node, "name", os.path.basename(path))
        test = doctest.DocTestParser().get_doctest(ast.get_docstring(node) or "", dict(names), name, path, 0)
        report: list[str] = []
        doctest.DocTestRunner(optionflags=lenient).run(test, out=report.append)
        # A NameError may mean that the verifier gives the examples further names.
        if report and "NameError" not in "".join(report):
            note("doctest", path, name)


for _path in sorted(SETTINGS["doctest"]):
    run_examples(_path)
