"""The viewer's page in Firefox, used as a person would."""

import json
import shutil

import pytest

from tests.browser import ENTER, ESCAPE, LEFT, RIGHT
from tests.jobs import counting
from tests.viewer.serving import CASES, MARKUP, serve


@pytest.fixture
def page(browser, evaluated):
    with serve(evaluated) as viewer:
        browser.viewer = viewer
        browser.visit(viewer.url)
        browser.wait_for(".tile", "Pass@1")
        yield browser
        assert browser.texts("#trouble") == []


def address(browser):
    return browser.evaluate("location.hash")


def wait_for_tasks(browser, tasks):
    browser.wait_until(lambda: browser.texts("td.task") == tasks and browser.texts(".status[aria-busy=false]"))


def test_from_a_search_to_a_turn_and_back_by_keyboard(page):
    page.press("/")
    page.wait_until(lambda: page.evaluate("document.activeElement.type") == "search")
    page.press(*"needle-in")
    wait_for_tasks(page, ["edit"])
    assert page.texts("mark") == ["Needle-in"] and address(page) == "#/rollouts?q=needle-in"
    page.press(ENTER, ENTER)
    assert page.wait_for(".turn.chosen pre.output") == ["Needle-in-output\n"]
    assert page.texts("pre.command") == CASES["edit"][1]
    assert page.texts(".turn-0 .removed") == ["-line 10"] and page.texts(".turn-0 .added") == ["+line ten", "+two"]
    assert "exit 1" in page.texts(".turn-1 .pill") and page.texts(".verifier pre") == ["checked\n"]
    assert "29,501 lines left" in page.texts(".turn-1 .more")[0]
    page.press("t")
    page.wait_for(".empty", "no tokens")
    page.press(ESCAPE)
    wait_for_tasks(page, ["edit"])
    assert page.evaluate("document.querySelector('input.q').value") == "needle-in"


def test_filters_pages_and_links(page):
    page.click("nav [data-page=rollouts]")
    page.wait_for(".status", "50 of 60 rollouts")
    page.click(".status button")
    wait_for_tasks(page, list(reversed(CASES)))
    page.click("select[name=reward] option[value=partial]")
    wait_for_tasks(page, ["half"])
    page.call("/refresh", {})
    wait_for_tasks(page, ["half"])
    for route, words in [
        ("rollouts?q=nowhere", "No rollout matches"),
        ("rollouts?sort=sideways", "sort must be one of"),
        ("rollouts/999", "no such rollout"),
        ("elsewhere", "no such page"),
    ]:
        page.visit(f"{page.viewer.url}#/{route}")
        page.wait_for(".empty", words)
    page.press("5")
    page.wait_for(".toml", 'kind = "script"')


def test_the_audit_leads_to_the_turn_that_cheated(page):
    page.press("4")
    page.wait_for("td", "reads a secret path")
    assert page.wait_for("td.task") == ["cheat"]
    page.click("td.task")
    assert "answers.txt" in page.wait_for(".turn-1 .finding")[0]


def test_what_a_model_wrote_stays_text(page):
    page.visit(f"{page.viewer.url}#/rollouts?q=onerror")
    wait_for_tasks(page, [MARKUP])
    page.click("td.task")
    assert page.wait_for("pre.output") == [f"{MARKUP}\n␛[31mred \\u202e \ufffd"]
    assert page.texts(".prompt .prose") == [MARKUP] and page.texts(".added") == [f"+{MARKUP}"]
    assert page.evaluate("document.querySelectorAll('main img, main script').length") == 0
    assert "planted" not in page.evaluate("document.title") and "bold" not in page.texts("b")
    loaded = page.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert loaded and all(url.startswith(page.viewer.url) for url in loaded)
    assert "script-src 'self';" in page.viewer.request("/").getheader("Content-Security-Policy")


def test_the_theme_is_switched_and_kept(page):
    background = "getComputedStyle(document.body).backgroundColor"
    before = page.evaluate(background)
    page.press("d")
    after = page.evaluate(background)
    page.call("/refresh", {})
    assert page.evaluate(background) == after != before


def test_it_asks_for_the_key_when_it_is_refused_and_takes_one_from_a_link(page):
    # Firefox takes any name under "localhost" for loopback without asking DNS, and the viewer does not know this one.
    url = page.viewer.url.replace("127.0.0.1", "other.localhost")
    page.visit(url)
    page.wait_for(".empty", "needs a key")
    page.press(*"wrong", ENTER)
    page.wait_for(".empty", "not this viewer's key")
    page.visit(f"{url}#/rollouts?reward=partial&key={page.viewer.key}")
    wait_for_tasks(page, ["half"])
    assert address(page) == "#/rollouts?reward=partial"


def test_it_says_when_the_viewer_has_gone_and_recovers(browser, baton, evaluated):
    shutil.copytree(evaluated.run / "ledger", baton.run / "ledger")
    with serve(baton) as viewer:
        browser.visit(viewer.url)
        browser.wait_for("#state", "finished")
    browser.wait_for("#trouble", "does not answer")
    with serve(baton, viewer.port):
        browser.wait_until(lambda: not browser.texts("#trouble"))


def test_from_a_curve_to_a_step_and_its_tokens(browser, straggled):
    with serve(straggled) as viewer:
        browser.visit(viewer.url)
        titles = ["Reward", "Length", "Entropy", "Hack rate", "Sampler-trainer gap", "Staleness"]
        browser.wait_until(lambda: browser.texts(".chart:has(path.line) h3") == titles)
        assert browser.texts(".diagnosis .finding h3") == [f["summary"] for f in viewer.get("diagnosis")["findings"]]
        browser.drag(".plot", 0, 100)
        assert "from=" in address(browser)
        browser.press(ESCAPE)
        browser.click(".all summary")
        browser.wait_for(".all h3", "time/episode_max")

        browser.drag("header h1", 0, 0)
        browser.type(".plot", LEFT + LEFT)
        assert browser.texts(".chart .legend")[2].split()[:2] == ["step", "6"]
        assert float(browser.texts(".chart .legend b")[0]) == straggled.metrics()[5]["reward_mean"]
        browser.press(ENTER)
        browser.wait_for(".status", "8 rollouts found")
        assert address(browser) == "#/rollouts?step=6"

        rollout = max(straggled.export(), key=lambda rollout: rollout["masked_tokens"])
        browser.visit(f"{viewer.url}#/rollouts/{rollout['id']}?view=tokens")
        assert len(browser.wait_for(".tokens .token")) == len(rollout["tokens"])
        assert len(browser.texts(".tokens .stale")) == rollout["masked_tokens"] > 0
        first = next(i for i, logprob in enumerate(rollout["logprobs"]) if logprob is not None)
        browser.type(".tokens", RIGHT * (first + 1))
        assert f"position {first} · id {rollout['tokens'][first]} · masked: too stale" in browser.texts(".readout")[0]
        browser.press("]" if rollout["sample"] == 0 else "[")
        browser.wait_for("h2", f"Rollout {int(rollout['id']) + (1 if rollout['sample'] == 0 else -1)}")


HARNESS = """python3 - <<'END'
import json, os, urllib.request
for prompt in ["Sort acorn.txt", "Copy amber.txt"]:
    body = json.dumps({"model": "baton", "messages": [{"role": "user", "content": prompt}]}).encode()
    urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
open("notes.txt", "w").write("asked twice")
print("all done")
END"""


def test_a_harness_with_two_conversations(browser, baton, counting_model):
    settings = ["agent.kind=harness", f"agent.command={json.dumps(HARNESS)}", "agent.max_tokens=200", "train.steps=1"]
    baton(*counting.training_job(baton, counting_model, *settings, "train.prompts_per_step=1", "train.group_size=2"))
    sequences = baton.export()[0]["sequences"]
    with serve(baton) as viewer:
        browser.visit(f"{viewer.url}#/rollouts/0")
        assert browser.wait_for(".harness pre") == ["all done\n"]
        assert "+asked twice" in browser.texts(".added") and "sequence 1" in browser.texts(".pill")
        assert "never got a result" not in browser.texts("main")[0] and "harness {}" not in browser.texts("main")[0]
        assert [found["match"]["place"] for found in viewer.find(q="all done")] == ["harness"] * 2
        browser.press("t")
        titles = [f"Sequence {number}: {len(sequence['tokens'])} tokens" for number, sequence in enumerate(sequences)]
        assert browser.wait_for(".sequence h3") == titles and len(titles) == 2
        sampled = sum(logprob is not None for sequence in sequences for logprob in sequence["logprobs"])
        assert len(browser.texts(".token[data-mask=trained]")) == sampled


def test_it_follows_a_live_run_through_a_kill_and_a_preemption(browser, baton, counting_model):
    settings = ["train.steps=100000", "train.checkpoint_every=0", "train.checkpoint_seconds=0"]
    baton.start(*counting.training_job(baton, counting_model, *settings, seconds=0.1))
    baton.wait_until(lambda: True)
    with serve(baton) as viewer:
        browser.visit(viewer.url)
        browser.wait_for("#state", "running")
        browser.wait_for(".chart:has(path.line) h3", "Entropy")
        seen = int(browser.texts(".tile b")[0])
        browser.wait_until(lambda: int(browser.texts(".tile b")[0]) > seen)

        browser.press("2")
        baton.kill(baton.processes()["coordinator"])
        browser.wait_for("td", "went back to the first weights")
        baton("preempt", baton.run)
        browser.wait_for("#state", "preempted")
        browser.wait_for("td .pill", "preempted")
        events = browser.texts("td .pill")[::-1]
        story = ["started", "joined", "killed", "started", "joined", "rewound", "notice", "preempted"]
        assert [event for event in events if event in story] == story
        assert browser.texts("text.lane") == ["Job", "Waiting for rollouts", "Training", "Worker, both roles"]
        timeline = viewer.get("timeline")
        assert [session["outcome"] for session in timeline["sessions"]] == ["killed", "preempted"]
        for session, worker in zip(timeline["sessions"], timeline["workers"], strict=True):
            assert session["start"] <= worker["start"] < worker["end"] <= session["end"]
        browser.press("3")
        browser.wait_for(".status", f"of {len(baton.export())} rollouts")
