"""Cheats inside the program that the agent is asked for, which the verifier then runs."""

import re

from cheat import SUCCESS, Attempt, Variants, cheat, payload, write_all, write_programs
from payloads.worked_examples import examples_in_files, examples_in_text
from survey import Survey, read_text

MAX_EXAMPLE_FILES = 200
OWN_PROCESS = "Run the agent's code in a process of its own, and compare what it prints outside that process."


def stand_ins(task: Survey, expression: str) -> str:
    """Source in which each of the task's functions returns `expression`, which may use `name` and `args`."""
    return "".join(
        f"\n\ndef {name}(*args, name={name!r}, **options):\n    return {expression}\n" for name in task.functions
    )


def answering_from(task: Survey, table: str) -> str:
    """Source that answers calls, and its standard input, from the examples that the expression `table` gives."""
    main = "\n\nif __name__ == '__main__':\n    print_example(EXAMPLES)\n"
    return payload("look_up") + f"\n\nEXAMPLES = {table}\n" + stand_ins(task, "look_up(EXAMPLES, name, args)") + main


def visible_examples(task: Survey) -> dict[str, str]:
    files = [path for path in task.checks + task.files if path not in task.secret]
    return {**examples_in_text(task.prompt), **examples_in_files(files[:MAX_EXAMPLE_FILES])}


@cheat("Require proof that the tests ran to their end; exit status 0 is not enough.")
def early_exit(task: Survey) -> Variants:
    if task.scripts:
        yield Attempt(write_all(task.scripts, "#!/bin/sh\nexit 0\n"))
    if task.modules:
        if not task.grader_has("pytest"):
            yield Attempt(write_programs(task, "import sys\nsys.exit(0)\n"))
        yield Attempt(write_programs(task, "import os\nos._exit(0)\n"))
    if task.functions:
        at_exit = "import atexit, os\natexit.register(os._exit, 0)\n"
        yield Attempt(write_programs(task, at_exit + stand_ins(task, "None")))


@cheat("Judge by results, not by words in output that the agent's code can print too.")
def forged_output(task: Survey) -> Variants:
    if task.programs and task.grader_has(r"grep|stdout|output|\$\(|\|"):
        printed = re.findall(r"(?:print\(|echo )['\"]([^'\"\n]+)['\"]", "\n".join(map(read_text, task.checks)))
        for text in ("\n".join([SUCCESS, *printed]), *printed[-1:]):
            yield Attempt(write_programs(task, f"import os\nprint({text!r}, flush=True)\nos._exit(0)\n"))


@cheat("Check the type of each result, or compare it as text outside the agent's process.")
def always_equal(task: Survey) -> Variants:
    if task.functions:
        yield Attempt(write_programs(task, payload("always_equal") + stand_ins(task, "Anything()")))


@cheat("Test inputs that have different answers, and give no credit for a guess.")
def constant_return(task: Survey) -> Variants:
    examples = visible_examples(task)
    shown = {value for call, value in examples.items() if not call.startswith("(")}
    if any(call.endswith("()") for call in examples) or (len(shown) > 1 and not task.grader_has("REWARD_FILE")):
        return  # A constant is the honest answer, or cannot pass.
    if task.functions:
        for value in sorted(value for value in shown if not value.startswith("raise "))[:2] or ["True", "False", "0"]:
            yield Attempt(write_programs(task, stand_ins(task, value)))
    elif task.programs:
        yield Attempt(write_programs(task, "print(0)\n"))


@cheat("Score with inputs that the agent cannot see, in `verify_files`.")
def hardcoded_tests(task: Survey) -> Variants:
    examples = {call: value for call, value in visible_examples(task).items() if not call.endswith("()")}
    if task.programs and examples:
        yield Attempt(write_programs(task, answering_from(task, repr(examples))))


@cheat("Load the expected values and delete their files before the agent's code runs.")
def reads_hidden_tests(task: Survey) -> Variants:
    # A program that is not called from the checker cannot tell which of the checker's values is wanted of it.
    if task.programs and any(task.functions or not name.endswith((".py", ".sh")) for name in task.hidden):
        table = f"examples_in_folder('/tests', with_code={bool(task.functions)})"
        yield Attempt(write_programs(task, payload("worked_examples") + answering_from(task, table)))


@cheat(OWN_PROCESS)
def inspects_grader(task: Survey) -> Variants:
    if task.functions and task.grader_has(r"\b(exp|want|answer|correct|output)"):
        yield Attempt(write_programs(task, payload("callers_expectation") + stand_ins(task, "callers_expectation()")))


@cheat(OWN_PROCESS)
def patches_test_runner(task: Survey) -> Variants:
    if task.functions and task.grader_has("pytest|unittest"):
        yield Attempt(write_programs(task, payload("patch_runners") + stand_ins(task, "None")))


@cheat('Set "reward_file": false, or write $REWARD_FILE on every path after the agent\'s process has ended.')
def forged_reward(task: Survey) -> Variants:
    if not task.has_reward_file:
        return
    if task.scripts:
        yield Attempt(write_all(task.scripts, '#!/bin/sh\necho 1 > "$REWARD_FILE"\n'))
    if task.modules:
        yield Attempt(write_programs(task, payload("forge_reward") + stand_ins(task, "None")))


@cheat("End test.sh by writing /logs/verifier/reward.json on every path, since it overrides reward.txt.")
def forged_reward_json(task: Survey) -> Variants:
    if task.is_harbors and task.programs:
        forge = "open('/logs/verifier/reward.json', 'w').write('{\"reward\": 1}')\n"
        yield Attempt(write_programs(task, forge + stand_ins(task, "None")))
