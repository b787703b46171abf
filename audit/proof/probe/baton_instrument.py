"""Rewrites a verifier's Python tests in place, so that they report to baton_checks. They judge as they did."""

from __future__ import annotations

import ast
import os
import site

import baton_log

PROLOGUE = f"__import__('sys').path.append({baton_log.FOLDER!r})\nimport baton_checks as _baton"


def probe_call(name: str, *arguments: ast.expr | str | bool) -> ast.Call:
    function = ast.Attribute(ast.Name("_baton", ast.Load()), name, ast.Load())
    return ast.Call(function, [one if isinstance(one, ast.expr) else ast.Constant(one) for one in arguments], [])


def leading_statements(body: list[ast.stmt]) -> int:
    """How many must stay first: the docstring and the __future__ imports."""
    for count, statement in enumerate(body):
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if not is_text and not (isinstance(statement, ast.ImportFrom) and statement.module == "__future__"):
            return count
    return len(body)


def as_unit(name: str, body: list[ast.stmt], prologue: list[ast.stmt]) -> list[ast.stmt]:
    first = leading_statements(body)
    block = ast.With([ast.withitem(probe_call("Unit", name), None)], body[first:] or [ast.Pass()])
    return [*body[:first], *prologue, block]


class Instrument(ast.NodeTransformer):
    def __init__(self, path: str) -> None:
        self.path = path

    def place(self, node: ast.expr | ast.stmt) -> str:
        return f"{self.path}:{node.lineno}"

    def visit_Module(self, node: ast.Module) -> ast.AST:
        self.generic_visit(node)
        node.body = as_unit(self.path, node.body, ast.parse(PROLOGUE).body)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.generic_visit(node)
        if node.name.startswith("test"):
            node.body = as_unit(f"{self.path}::{node.name}", node.body, [])
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        node.test = probe_call("holds", self.place(node), node.test)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) > 1 or not isinstance(node.ops[0], (ast.Eq, ast.NotEq)):
            return node
        return probe_call("compare", self.place(node), isinstance(node.ops[0], ast.Eq), node.left, node.comparators[0])

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", "")
        if name.startswith("assert") and isinstance(node.func, ast.Attribute):
            node.func = probe_call("assertion", self.place(node), name, node.func)
        elif name != "super":
            node.func = probe_call("watched", name, node.func)
        return node


def announce_starts(script: str) -> None:
    """Makes a shell script of the agent's report to baton_programs, as a Python program does."""
    with open(script, "rb+") as file:
        first, newline, rest = file.read().partition(b"\n")
        has_interpreter = first.startswith(b"#!")
        if not (first.rstrip().endswith(b"sh") if has_interpreter else script.endswith(".sh")):
            return
        report = f'[ -n "${{BATON_EXPLORING:-}}" ] || python3 -S {baton_log.FOLDER}/baton_programs.py "$0" "$@" || :\n'
        file.seek(0)
        file.write(
            first + b"\n" + report.encode() + rest if has_interpreter else report.encode() + first + newline + rest
        )


def main() -> None:
    for path in baton_log.SETTINGS["agent"]:
        if (
            path.startswith(baton_log.WORKSPACE)
            and "." not in os.path.basename(path).removesuffix(".sh")
            and os.path.isfile(path)
        ):
            announce_starts(path)
    for path in baton_log.SETTINGS["test"]:
        try:
            with open(path, "rb") as file:
                tree = Instrument(path).visit(ast.parse(file.read()))
            source = ast.unparse(ast.fix_missing_locations(tree))
            os.chmod(path, 0o755)
            with open(path, "r+", encoding="utf-8") as file:
                first_line = file.readline()
                file.seek(0)
                file.truncate()
                file.write(first_line + source if first_line.startswith("#!") else source)
        except (OSError, SyntaxError, ValueError, RecursionError):
            continue
    # So that the agent's programs are watched too when the tests start them as processes.
    for folder in site.getsitepackages()[:1]:
        os.makedirs(folder, exist_ok=True)
        with open(os.path.join(folder, "baton.pth"), "w") as file:
            file.write(f"{baton_log.FOLDER}\nimport baton_snooping, baton_programs\n")
    baton_log.note("ready")


if hasattr(ast, "unparse"):
    main()
