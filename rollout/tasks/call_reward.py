"""Calls a data set's reward function on the agent's answer, with the arguments that verl gives it."""

import importlib.util
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

TESTS = Path(__file__).parent
SOURCES = TESTS / "reward"


def load_function(file: str, name: str) -> Callable[..., Any]:
    sys.path.append(str(SOURCES))  # Last, so that a file such as math.py hides no module.
    os.chdir(SOURCES)
    spec = importlib.util.spec_from_file_location("custom_module", SOURCES / file)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    function: Callable[..., Any] = getattr(sys.modules[spec.name], name)
    return function


def call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    parameters = inspect.signature(function).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        arguments = {name: value for name, value in arguments.items() if name in parameters}
    result = function(**arguments)
    if not inspect.iscoroutine(result):
        return result
    import asyncio  # It takes longer to import than most rewards take to compute.

    return asyncio.run(result)


def reward_of(result: Any) -> float:
    if isinstance(result, Mapping):
        print(json.dumps(dict(result), default=str))
        if "score" not in result:
            raise ValueError('the dictionary that the function returned has no "score"')
        result = result["score"]
    elif isinstance(result, (list, tuple)) and result:
        result = result[0]
    if result is None or isinstance(result, (str, bytes)):
        raise TypeError(f"the function returned {result!r}, not a number")
    return float(result)


def main() -> None:
    # The function may run the agent's code, which must not learn where the reward goes.
    reward_file = Path(os.environ.pop("REWARD_FILE"))
    arguments = json.loads((TESTS / "arguments.json").read_bytes())
    arguments["solution_str"] = Path(os.environ["ANSWER_FILE"]).read_bytes().decode(errors="replace")
    try:
        function = load_function(**json.loads((TESTS / "function.json").read_bytes()))
        reward_file.write_text(repr(reward_of(call(function, arguments))))
    except BaseException as error:  # Also an exit, which is no score.
        traceback.print_exc()
        reward_file.write_bytes(f"{type(error).__name__}: {error}".encode(errors="replace"))


if __name__ == "__main__":
    main()
