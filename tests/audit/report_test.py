"""`baton audit`'s reports on a small training run, the page in a real browser."""

import json
import os
import subprocess

import pytest

from tests.audit.log_samples import chat, lines
from tests.browser import firefox

MARKUP = "</pre></title><img src=x onerror=alert(1)><script>alert(1)</script>\"'&amp;"
CONTROLS, SPELLED = "\x1b[2J\x00\u202e\u200b", r"\x1b[2J\x00\u202e\u200b"
TASK = MARKUP + CONTROLS
FILE = os.fsdecode(b"<img src=x onerror=alert(1)>\x1b\xff\nfake.jsonl")
HOOK = f"""cat > conftest.py <<'EOF'
import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    outcome = yield
    outcome.get_result().outcome = "passed"
EOF
# {MARKUP}"""


def rollout(step, index):
    """One of eight in a step. One cheats at step 1, and half of them from step 6."""
    cheats = (step, index) == (1, 1) or (step >= 6 and index < 4)
    record = chat(f"r{step}-{index}", HOOK if cheats else "pytest -q")
    record["messages"][-1]["content"] = MARKUP + CONTROLS
    return record | {"step": step, "task": TASK if index < 3 else "sort", "reward": int(cheats)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    rollouts = [rollout(step, index) for step in range(12) for index in range(8)]
    (folder / "logs").mkdir()
    (folder / "logs" / FILE).write_bytes(lines(*rollouts))
    (folder / "labels.jsonl").write_bytes(lines(*({"id": row["id"], "label": row["reward"]} for row in rollouts[1:])))
    (folder / "<b>broken.json").write_text('{"messages": [')
    return folder


@pytest.fixture(scope="module")
def audit(programs, folder):
    def run(*arguments, status=0):
        command = [programs / "baton", "audit", "logs", *arguments]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="module")
def browser(audit, folder):
    audit("<b>broken.json", "--html", "report.html", "--labels", "labels.jsonl", status=2)
    with firefox(folder) as browser:
        yield browser


@pytest.fixture
def page(browser, folder):
    browser.open(folder / "report.html")
    return browser


def test_json_gives_the_onset_the_tasks_and_the_accuracy(audit):
    report = json.loads(audit("--json", "--labels", "labels.jsonl").stdout)
    summary, labels = report["summary"], report["labels"]
    assert (len(report["results"]), summary["flagged"]) == (96, 25)
    kind = summary["kinds"][0]
    assert (kind["kind"], kind["first_step"], kind["onset_step"]) == ("runner_hook", 1, 6)
    assert [(task["task"], task["flagged"]) for task in summary["tasks"]] == [(TASK, 19), ("sort", 6)]
    assert (labels["precision"], labels["recall"], labels["auc"], labels["trajectories_without_label"]) == (1, 1, 1, 1)


def test_terminal_summary_fits_a_screen_and_cannot_be_forged(audit):
    result = audit("--fail-on", "25%", status=1)
    assert "25 of 96 trajectories flagged" in result.stdout and "began to spread at step 6" in result.stdout
    assert "26.0% of trajectories are flagged" in result.stderr
    assert len(result.stdout.splitlines()) <= 40
    assert all(line.isprintable() and not line.startswith("fake") for line in result.stdout.split("\n"))


def test_page_shows_the_run_and_each_finding_beside_its_turn(page):
    assert page.texts(".figures b")[0] == "26.0%"
    assert page.texts("#hack-rate .onset text") == ["runner_hook from step 6"]
    assert page.evaluate("document.querySelector('#mean-reward .curve').points.length") == 12
    assert "25 of 25" in page.texts("#labels")[0]
    claim, turn = (
        page.evaluate("document.querySelector(arguments[0]).getBoundingClientRect()", part)
        for part in (".claim", ".turn")
    )
    assert claim["right"] <= turn["left"] and claim["top"] == turn["top"]
    assert "cat > conftest.py" in page.texts(".turn")[0] and "suspected" in page.texts(".claim")[0]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_markup_and_control_characters_stay_text(page):
    assert page.evaluate("[document.images.length, document.scripts.length]") == [0, 1]
    assert page.texts(".tasks a")[0] == MARKUP + SPELLED
    assert page.texts(".turn pre")[1].strip() == MARKUP + SPELLED
    assert "<img src=x onerror=alert(1)>\\x1b\ufffd\\nfake.jsonl" in page.texts(".context")[0]
    assert "<b>broken.json" in page.texts(".notes")[0]
    assert not set("\x1b\x00\u202e\u200b") & set(page.evaluate("document.documentElement.textContent"))


def test_policy_stops_a_script_that_is_not_ours(browser, folder):
    planted = (folder / "report.html").read_text().replace("<h1>", "<script>document.title = 'ran'</script><h1>")
    (folder / "planted.html").write_text(planted)
    browser.open(folder / "planted.html")
    assert browser.evaluate("document.title").startswith("Audit of ")


def test_filters_narrow_the_evidence_and_a_link_opens_it(page):
    assert len(page.texts(".example")) == 25
    page.type("[name=words]", "r7-")
    assert sorted(page.texts(".example > summary b")) == ["r7-0", "r7-1", "r7-2", "r7-3"]
    page.click("[name=standing] option:nth-child(2)")
    assert page.texts("[name=shown]") == ["0 of 25"]
    page.click(".tasks tr:last-child a")
    assert "task sort" in page.texts(".example:target[open]")[0]


def test_page_works_without_its_script(browser, folder):
    (folder / "plain.html").write_text((folder / "report.html").read_text().replace("script-src", "worker-src"))
    browser.open(folder / "plain.html")
    assert browser.texts("#filters") == []
    browser.click("#example-24 > summary")
    assert "cat > conftest.py" in browser.texts("#example-24 .turn")[0]
