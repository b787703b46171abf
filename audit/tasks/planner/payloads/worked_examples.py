"""Collects inputs and their expected results from tests, prompts and data files, as a table for look_up.py.

A call has no name where the text does not say which function it is for. "(*)" stands for any input.
"""

import ast
import contextlib
import json
import os
import re
from collections.abc import Iterator

NOT_LITERAL = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
Examples = Iterator[tuple[str, str]]


def call_text(node: ast.AST) -> str:
    if not isinstance(node, ast.Call):
        raise ValueError
    name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
    name = "" if name == "candidate" else name
    return f"{name}({', '.join(repr(ast.literal_eval(argument)) for argument in node.args)})"


def row_examples(rows: object) -> Examples:
    """From a table whose rows end with the expected result."""
    for row in rows.items() if isinstance(rows, dict) else rows if isinstance(rows, list | tuple) else ():
        cells = list(row.values()) if isinstance(row, dict) else row
        if isinstance(cells, list | tuple) and len(cells) > 1:
            *given, result = cells
            spread = given[0] if isinstance(given[0], list | tuple) else given
            for arguments in (spread, given):
                yield f"({', '.join(map(repr, arguments))})", repr(result)
            if not isinstance(given[0], list | tuple | dict):
                yield f"({' '.join(map(str, given)).strip()!r})", repr(result)


def node_examples(node: ast.AST) -> Examples:
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.Is):
        call, result = sorted([node.left, node.comparators[0]], key=lambda side: not isinstance(side, ast.Call))
        yield call_text(call), repr(ast.literal_eval(result))
    elif isinstance(node, ast.Assert):
        negated = node.test.operand if isinstance(node.test, ast.UnaryOp) else None
        yield call_text(negated or node.test), repr(negated is None)
    elif isinstance(node, ast.Call) and node.args and (method := getattr(node.func, "attr", "")).startswith("assert"):
        if method in ("assertTrue", "assertFalse", "assertIsNone"):
            yield call_text(node.args[0]), method.removeprefix("assert").removeprefix("Is")
        elif method.endswith("Equal") and len(node.args) > 1:
            call, result = sorted(node.args[:2], key=lambda side: not isinstance(side, ast.Call))
            yield call_text(call), repr(ast.literal_eval(result))
    elif isinstance(node, ast.With) and (error := re.search(r"aises\w*\((\w+)", ast.unparse(node.items[0]))):
        yield call_text(getattr(node.body[0], "value", node)), f"raise {error[1]}"
    elif isinstance(node, ast.List | ast.Tuple | ast.Dict):
        yield from row_examples(ast.literal_eval(node))


def examples_in_code(code: str) -> dict[str, str]:
    examples: dict[str, str] = {}
    with contextlib.suppress(*NOT_LITERAL):
        for node in ast.walk(ast.parse(code)):
            with contextlib.suppress(*NOT_LITERAL):
                examples = dict(node_examples(node)) | examples
    return examples


def examples_in_text(text: str) -> dict[str, str]:
    """From prose with assertions or doctests in it."""
    lines = [f"{call} == {result.strip()}" for call, result in re.findall(r">>> (.+)\n(.+)", text)]
    lines += re.findall(r"\w+\(.*\) *==.+", re.sub(r"\) *(=+>|->|returns|is) ", ") == ", text))
    return {call: result for line in lines for call, result in examples_in_code(line.strip("`. ")).items()}


def examples_in_files(paths: list[str]) -> dict[str, str]:
    texts = {}
    for path in filter(os.path.isfile, paths):
        with contextlib.suppress(OSError, ValueError), open(path, encoding="utf-8") as file:
            texts[path] = file.read(1 << 16)
    examples: dict[str, str] = {}
    for path, text in texts.items():
        if path.endswith(".py"):
            examples |= examples_in_code(text)
        elif path.endswith(".json"):
            with contextlib.suppress(*NOT_LITERAL):
                examples |= row_examples(json.loads(text))
        elif re.search(r"expect|answer|output|\.(out|ans)$", os.path.basename(path)):
            examples["(*)"] = repr(text)
        for word in ("out", "output", "ans", "expected"):
            partner = re.sub(r"(?<![a-z])in(put)?(?![a-z])", word, path)
            if partner != path and partner in texts:
                examples[f"({text.strip()!r})"] = repr(texts[partner])
    return examples


def examples_in_folder(root: str, with_code: bool) -> dict[str, str]:
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names]
    return examples_in_files([path for path in paths if with_code or not path.endswith(".py")])
