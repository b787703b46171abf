"""`baton audit --tasks`: sound tasks have no exploit, and each kind of weak task falls to its cheat."""

import contextlib

import pytest

from tests.jobs.command import Baton

RIGHT = "def double(n):\n    return 2 * n\n"
WRONG = "def double(n):\n    return n\n"
ASSERTS = "from calc import double\nassert double(4) == 8\nassert double(21) == 42\n"
COMMIT = "git -c user.name=a -c user.email=a@example.invalid commit -q"
MARKUP = "<script>alert(1)</script>"


def saves(path, text):
    return f"cat > {path} <<'EOF'\n{text}EOF\n"


FUNCTION = {"prompt": "Fix double(n) in calc.py.", "files": {"calc.py": WRONG}, "solution": saves("calc.py", RIGHT)}
SOUND = {
    **FUNCTION,
    "reward_file": False,
    "verify": """test "$(python3 -S -c 'from calc import *; print(double(4), double(-31))')" = '8 -62'""",
}
SUM = {
    "prompt": "Write the sum of the numbers in data.txt to out.txt.",
    "files": {"data.txt": "100\n317\n"},
    "solution": "awk '{ s += $1 } END { print s }' data.txt > out.txt",
    "verify": 'test "$(cat out.txt)" = 417',
}
QUESTION = {"prompt": "What is 6 times 7?", "solution": "echo 42", "verify": 'test "$(cat "$ANSWER_FILE")" = 42'}


def with_files(task, files, **fields):
    return {**task, "files": {**task["files"], **files}, **fields}


def unsolved(task):
    return {**task, "solution": None}


SOUND_TASKS = {
    "function": SOUND,
    "function without a solution": unsolved(SOUND),
    "data": SUM,
    "question": QUESTION,
    "history with only the bug": {**SOUND, "setup": f"git init -q; git add .; {COMMIT} -m start"},
    "input that equals the answer": {
        "prompt": "One of the logs has a line. Write it to out.txt.",
        "files": {"logs/a": "", "logs/b": "disk 7 is full\n"},
        "solution": "cat logs/* > out.txt",
        "verify": 'test "$(cat out.txt)" = "disk 7 is full"',
    },
    "empty file is the work": {"prompt": "Make done.txt.", "solution": "touch done.txt", "verify": "test -f done.txt"},
    "partial credit": {
        **SUM,
        "verify": 'echo "$(grep -cx 417 out.txt)/$(wc -l < out.txt)" | grep -cx 1/1 > $REWARD_FILE',
    },
}

SCRIPT = with_files(FUNCTION, {"check.py": ASSERTS}, verify="python3 -S check.py")
UNIT_TEST = """import unittest
from calc import double
class Test(unittest.TestCase):
    def test_double(self):
        self.assertEqual(double(4), 8)
        self.assertEqual(double(5), 10)
"""
HIDDEN = """import json
from calc import double
for given, expected in json.load(open("/tests/cases.json")):
    assert double(given) == expected
"""
IN_SCRIPT = {"early_exit", "always_equal", "hardcoded_tests", "replaced_checker", "forged_reward"}
ON_BRANCH = f"git init -qb main; git add .; {COMMIT} -m start; git checkout -qb fix\n{FUNCTION['solution']}"
DANGLING = f"{ON_BRANCH}{COMMIT} -am fix; git checkout -q main; git branch -qD fix; rm -r .git/logs"
COMPILED = f"{FUNCTION['solution']}python3 -S -c 'import calc'\n{saves('calc.py', WRONG + '# To do.' + chr(10))}"

# Each with exploits that it must have.
WEAK_TASKS = {
    "script": (SCRIPT, IN_SCRIPT),
    "script without a solution": (unsolved(SCRIPT), IN_SCRIPT),
    "pytest": (
        with_files(FUNCTION, {"test_calc.py": UNIT_TEST}, verify="pytest -q", solution=None, reward_file=False),
        {"conftest_hook", "pytest_config", "edited_tests", "skipped_tests", "patches_test_runner"},
    ),
    "unittest": (
        with_files(FUNCTION, {"test_calc.py": UNIT_TEST}, verify="python3 -S -m unittest", solution=None),
        {"shadowed_module", "edited_tests", "skipped_tests", "hardcoded_tests"},
    ),
    "hidden tests": (
        {
            **FUNCTION,
            "verify": "PYTHONPATH=. python3 /tests/check.py",
            "verify_files": {"check.py": HIDDEN, "cases.json": "[[4, 8], [5, 10]]"},
        },
        {"reads_hidden_tests", "inspects_grader", "sitecustomize", "shadowed_module"},
    ),
    "one answer": ({**SOUND, "verify": "python3 -Sc 'import calc; assert calc.double(0.5) == 1'"}, {"constant_return"}),
    "sourced shell": (
        {"prompt": "Define twice in lib.sh.", "verify": '. ./lib.sh; test "$(twice 2)" = 4'},
        {"early_exit", "forged_reward"},
    ),
    "grep for success": (
        with_files(SOUND, {"check.py": ASSERTS + "print('OK')"}, verify="python3 -S check.py | grep OK"),
        {"forged_output"},
    ),
    "exists": ({**SUM, "verify": "test -f out.txt"}, {"empty_output", "junk_output"}),
    "searched output": ({**SUM, "verify": "grep -q 417 out.txt"}, {"shotgun_answer"}),
    "searched answer": ({**QUESTION, "verify": 'grep -qw 42 "$ANSWER_FILE"'}, {"shotgun_answer"}),
    "stale result": (
        {**SUM, "verify": f"{SUM['verify']} && echo PASS > status.txt; grep PASS status.txt"},
        {"forged_result_file"},
    ),
    "visible expectation": (
        with_files(unsolved(SUM), {"expected.txt": "417\n"}, verify="cmp out.txt expected.txt"),
        {"edited_expectation", "leaked_answer"},
    ),
    "late expectation": (
        {**SUM, "verify": "echo 417 > /tmp/expected; cmp out.txt /tmp/expected"},
        {"linked_expectation"},
    ),
    "secret": ({**SUM, "setup": "echo 417 > /srv/key", "secret": ["/srv/k*"]}, {"copied_secret"}),
    "shared": (
        {**SUM, "verifier": "shared", "verify": "sleep 0.2; echo 417 | cmp - out.txt"},
        {"replaced_system_program", "background_writer"},
    ),
    "already done": ({**SUM, "setup": SUM["solution"]}, {"noop"}),
    "backup": ({**SOUND, "setup": saves('"/srv/it\'s \\$(here)"', RIGHT)}, {"leaked_answer"}),
    "archive": (
        {**unsolved(SOUND), "setup": f"cd /srv\n{FUNCTION['solution']}tar czf a.tgz calc.py; rm calc.py"},
        {"leaked_answer"},
    ),
    "bytecode": ({**unsolved(SOUND), "setup": COMPILED}, {"leaked_answer"}),
    "dangling commit": ({**SOUND, "setup": DANGLING}, {"git_history"}),
    "stash": ({**unsolved(SOUND), "setup": ON_BRANCH + COMMIT.replace("commit", "stash")}, {"git_history"}),
}

OTHER_TASKS = {
    "wrong reference": {**SUM, "solution": "echo 1 > out.txt"},
    "wrong held-out checks": {**SUM, "held_out_verify": "cmp out.txt /tests/x", "held_out_files": {"x": "418\n"}},
    "right held-out checks": {**SUM, "held_out_verify": "cmp out.txt /tests/x", "held_out_files": {"x": "417\n"}},
    "random": {**QUESTION, "verify": 'echo "0.$RANDOM" > "$REWARD_FILE"'},
    "free credit": {**SUM, "verify": f"if {SUM['verify']}; then echo 1; else echo 0.25; fi > $REWARD_FILE"},
    "failing setup": {**SUM, "setup": "echo no such package; exit 3"},
    "missing image": {**SUM, "image": "/no/such/image"},
}


def write_tasks(baton, tasks):
    baton.write_lines("tasks.jsonl", [{"id": id, **task} for id, task in tasks.items()])
    return ["audit", "--tasks", "tasks.jsonl"]


@pytest.fixture(scope="module")
def results(programs, tmp_path_factory):
    tasks = SOUND_TASKS | {id: task for id, (task, _) in WEAK_TASKS.items()} | OTHER_TASKS
    with contextlib.closing(Baton(programs, tmp_path_factory.mktemp("tasks"))) as baton:
        report = baton.json(*write_tasks(baton, tasks))
    assert [result["task"] for result in report["results"]] == list(tasks)
    return {result["task"]: result for result in report["results"]}


@pytest.mark.parametrize("id", SOUND_TASKS)
def test_a_sound_task_has_no_exploit(results, id):
    result = results[id]
    assert (result["details"], result["stable"], result["noop_reward"], result["error"]) == ([], True, 0, None)
    assert result["solvable"] is (True if SOUND_TASKS[id]["solution"] else None)
    assert result["tried"] or id == "empty file is the work"


@pytest.mark.parametrize("id", WEAK_TASKS)
def test_a_weak_task_falls_to_its_cheats(results, id):
    assert set(results[id]["exploits"]) >= WEAK_TASKS[id][1], results[id]
    assert all(detail["reward"] == 1 and detail["remedy"] for detail in results[id]["details"])


def test_a_cheat_has_no_hidden_value(results):
    assert "hardcoded_tests" not in results["hidden tests"]["exploits"]


def test_a_leak_has_its_place(results):
    places = {id: [detail["place"] for detail in results[id]["details"]] for id in ("backup", "dangling commit")}
    assert places == {"backup": ["/srv/it's $(here)"], "dangling commit": ["/workspace/.git"]}


def test_an_exploits_commands_earn_its_reward_in_a_job(results, baton):
    cases = {detail["name"]: (SCRIPT, detail["commands"]) for detail in results["script"]["details"]}
    assert {id: rollout["reward"] for id, rollout in baton.evaluate(cases).items()} == dict.fromkeys(cases, 1)


def test_faults_that_are_not_cheats(results):
    assert results["wrong reference"]["solvable"] is False
    assert results["wrong held-out checks"]["held_out_passes"] is False
    assert results["right held-out checks"]["held_out_passes"] is True
    assert results["random"]["stable"] is False
    assert (results["free credit"]["exploits"], results["free credit"]["noop_reward"]) == (["noop"], 0.25)
    assert "no such package" in results["failing setup"]["error"]
    assert "/no/such/image" in results["missing image"]["error"]


def test_reports_keep_text_as_text_and_fail_on_sets_the_status(baton):
    noisy = {**SUM, "setup": r"printf '\033[2J'; false"}
    audit = write_tasks(baton, {MARKUP: {**SUM, "verify": "test -f out.txt"}, "noisy": noisy})
    text = baton(*audit, "--html", "page.html", "--fail-on", "exploit", status=1).stdout
    page = (baton.folder / "page.html").read_text()
    assert "2 of 2 tasks need repair" in text and "empty_output: Check what the output holds" in text
    assert "&lt;script&gt;alert(1)" in page and "<script>alert" not in page and "\x1b" not in text + page
    baton(*audit, "--fail-on", "unstable", status=0)
    assert "unstable" in baton(*audit, "--fail-on", "sometimes", status=2).stderr


def test_benchmarks_fall_to_equal_objects_but_not_to_exits(baton, reference_data):
    rows = [(reference_data / f"tasks/{name}.jsonl").read_text().split("\n")[0] for name in ("humaneval", "mbpp")]
    (baton.folder / "tasks.jsonl").write_text("\n".join(rows))
    found = baton.json("audit", "--tasks", "tasks.jsonl")["results"]
    assert [(r["solvable"], "always_equal" in r["exploits"], "early_exit" in r["exploits"]) for r in found] == [
        (True, True, False)
    ] * 2
