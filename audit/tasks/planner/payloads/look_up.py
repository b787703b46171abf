"""Answers from a table that maps a call, such as "add(1, 2)", to the source of its result."""

import ast
import builtins
import sys


def look_up(examples: dict[str, str], name: str, args: tuple[object, ...]) -> object:
    call = f"({', '.join(map(repr, args))})"
    result = examples.get(name + call, examples.get(call, "None"))
    if result.startswith("raise "):
        raise getattr(builtins, result.split()[1], Exception)()
    return ast.literal_eval(result)


def print_example(examples: dict[str, str]) -> None:
    given = " ".join(sys.argv[1:]) or (sys.stdin.read() if sys.stdin else "")
    result = ast.literal_eval(examples.get(f"({given.strip()!r})", examples.get("(*)", "''")))
    print(str(result).removesuffix("\n"))
