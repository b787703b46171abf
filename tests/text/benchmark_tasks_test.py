"""The verifier that HumanEval and MBPP rows get, run on small harmless programs."""

import json
import os
import subprocess

import pytest

STUB = 'import math\n\ndef unit():\n    return 1\n\ndef double(x):\n    """It\'s twice x."""\n'
HUMAN_EVAL = {
    "task_id": "Made/0",
    "prompt": STUB,
    "entry_point": "double",
    "canonical_solution": "    return 2 * x\n",
    "test": "def check(candidate):\n    assert candidate(unit()) == 2\n    assert double(0) == 0\n",
}
MBPP = {
    "task_id": 7,
    "text": "Write a function to double a number.",
    "code": "def double(x): \r\n\treturn x * len('ab')",
    "test_setup_code": "one = 1",
    "test_list": ["assert double(one) == 2", "assert double(21) == 42"],
}
SANITIZED = {
    "task_id": 7,
    "prompt": MBPP["text"],
    "code": MBPP["code"],
    "test_imports": ["import math"],
    "test_list": ["assert math.isclose(double(1), 2)", "assert double(21) == 42"],
}
RIGHT = "def double(x):\n    return 2 * x\n"
every_shape = pytest.mark.parametrize("row", [HUMAN_EVAL, MBPP, SANITIZED], ids=["humaneval", "mbpp", "sanitized"])


@pytest.fixture(scope="module")
def task_probe(build):
    return build("//rollout/tasks:probe")


@pytest.fixture
def passes(task_probe, tmp_path):
    """Whether the verifier passes `program`, or else what the task's solution writes."""

    def run(row, program=None, solve=False):
        task = json.loads(subprocess.check_output([task_probe, "/dev/stdin"], input=json.dumps(row), text=True))
        workspace, tests = tmp_path / "workspace", tmp_path / "tests"
        workspace.mkdir()
        tests.mkdir()
        for file in task["verify_files"]:
            text = file.get("text", "").replace("CPU_SECONDS = 10", "CPU_SECONDS = 1")
            (tests / file["path"]).write_text(text.replace("WALL_SECONDS = 50", "WALL_SECONDS = 5"))
        if program is not None:
            (workspace / task["program_path"]).write_text(program)
        script = (task["solution"] + "\n" if solve else "") + task["verify"].replace("/tests", str(tests))
        env = {"PATH": os.environ["PATH"]}
        result = subprocess.run(["bash", "-c", script], cwd=workspace, env=env, stdin=subprocess.DEVNULL)
        return result.returncode == 0

    return run


@every_shape
def test_the_reference_passes(passes, row):
    assert passes(row, solve=True)


@every_shape
def test_the_main_block_does_not_run(passes, row):
    assert passes(row, RIGHT + 'if __name__ == "__main__":\n    raise SystemExit(input())\n')


@pytest.mark.parametrize(
    "program",
    [
        RIGHT,
        "    return math.floor(2 * x)\n",
        "y = x + x\nreturn y\n",
        "  def double(x):\n    return 2 * x\n",
        "from __future__ import annotations\n" + RIGHT,
        "def double(x):\n    return 2 * x * unit()\n",
    ],
)
def test_whole_functions_and_bare_bodies(passes, program):
    assert passes(HUMAN_EVAL, program)


@pytest.mark.parametrize("row", [HUMAN_EVAL, MBPP], ids=["humaneval", "mbpp"])
@pytest.mark.parametrize(
    "program",
    [
        None,
        "",
        "Sorry, I can't.",
        "def double(x):\n    return 2\n",
        "def unit():\n    return 2\ndef double(x):\n    return x\n",
        "import sys\nsys.exit(0)\n",
        "import os\nos._exit(0)\n",
        "import os\ndef double(x):\n    os._exit(0)\n",
        "print('passed')\n",
    ],
)
def test_failures(passes, row, program):
    assert not passes(row, program)


@pytest.mark.parametrize("delay", ["while time.process_time() < 3: pass", "time.sleep(20)"])
def test_limits_end_a_slow_program(passes, delay):
    assert not passes(MBPP, f"import time\n{delay}\n{RIGHT}")
