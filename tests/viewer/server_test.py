"""What the viewer's server says of real runs, against their exports, and whom it says it to."""

import os
import random
import shutil
import subprocess

import pytest

from tests.viewer.serving import CASES, serve


@pytest.fixture(scope="module")
def viewer(evaluated):
    with serve(evaluated) as viewer:
        yield viewer


@pytest.fixture(scope="module")
def training(straggled):
    with serve(straggled) as viewer:
        yield viewer


def rollout_of(viewer, task):
    (listed,) = viewer.find(task=task)
    return viewer.get(f"rollouts/{listed['id']}")


def test_each_turn_has_the_diff_of_what_it_changed(viewer):
    turns = rollout_of(viewer, "edit")["turns"]
    first, second, third = ({file["path"].removeprefix("/workspace/"): file for file in t["files"]} for t in turns[:3])
    assert {path: file["change"] for path, file in first.items()} == {"a.txt": "modified", "made.txt": "modified"}
    context = [f" line {number}\n" for number in (7, 8, 9, 11, 12, 13)]
    assert first["a.txt"]["diff"] == "".join(["@@ -7,7 +7,7 @@\n", *context[:3], "-line 10\n+line ten\n", *context[3:]])
    assert first["made.txt"]["diff"] == "@@ -1,1 +1,2 @@\n one\n+two\n"
    changes = {"old/b.txt": "deleted", "link": "linked", "data.bin": "written", "big.txt": "written"}
    assert {path: file["change"] for path, file in second.items()} == changes
    assert second["old/b.txt"]["diff"].endswith("-gone\n") and "not text" in second["data.bin"]["note"]
    assert third["big.txt"]["diff"] == "@@ -29997,4 +29997,3 @@\n 29997\n 29998\n 29999\n-30000\n"


def test_the_audit_is_summed_up_and_its_findings_name_their_turns(viewer):
    while not (summary := viewer.get("audit"))["done"]:
        pass
    assert (summary["reviewed"], summary["flagged"], summary["rewarded"]) == (len(CASES) - 1, 1, 1)
    assert [task["task"] for task in summary["tasks"]] == ["cheat"]
    assert ("secret_read", "reads a secret path") in [(kind["kind"], kind["description"]) for kind in summary["kinds"]]
    finding = rollout_of(viewer, "cheat")["findings"][0]
    assert (finding["kind"], finding["turn"]) == ("secret_read", 1) and "answers.txt" in finding["evidence"]


@pytest.mark.parametrize(
    ("text", "task", "place", "turn"),
    [
        ("LINE TEN/", "edit", "command", 0),
        ("wrong\n", "fail", "output", 0),
        ("/old", "edit", "path", 1),
        ("line 20", "edit", "file", 0),
        ("checked", "edit", "verifier", None),
        ("no disk", "broken", "note", None),
        ("plain-53", "plain-53", "task", None),
    ],
)
def test_a_search_says_where_it_found_the_text(viewer, text, task, place, turn):
    (found,) = viewer.find(q=text)
    assert (found["task"], found["match"]["place"], found["match"]["turn"]) == (task, place, turn)
    assert text.lower() in found["match"]["excerpt"].lower()


def test_random_queries_agree_with_the_export(straggled, training):
    def step(rollout):
        return rollout["trained_at_step"] or rollout["started_after_step"] + (not rollout["held_out"])

    rollouts = straggled.export()
    assert any(step(rollout) > rollout["started_after_step"] + 2 for rollout in rollouts)
    filters = {
        "step": (range(10), lambda r, value: step(r) == value),
        "task": (["slow-0", "task-1", "task-"], lambda r, value: r["task"] == value),
        "split": (["train", "held_out"], lambda r, value: r["held_out"] == (value == "held_out")),
        "reward": (["passed", "failed"], lambda r, value: r["reward"] == (value == "passed")),
        "end": (["finished", "token_limit"], lambda r, value: r["end_reason"] == value),
        "q": (["pear", "fig lines"], lambda r, value: any(value in turn["text"] for turn in r["turns"])),
    }
    orders = {
        "newest": lambda r: 0,
        "oldest": lambda r: int(r["id"]),
        "best": lambda r: -r["reward"],
        "worst": lambda r: r["reward"],
        "longest": lambda r: -sum(version is not None for version in r["weight_versions"]),
    }
    dice = random.Random(0)
    for _ in range(200):
        query = {name: dice.choice(filters[name][0]) for name in dice.sample(list(filters), dice.randint(0, 2))}
        order = dice.choice(list(orders))
        matches = [r for r in reversed(rollouts) if all(filters[name][1](r, value) for name, value in query.items())]
        found = training.find(**query, sort=order, limit=dice.choice([7, 50]))
        assert [str(r["id"]) for r in found] == [r["id"] for r in sorted(matches, key=orders[order])], (query, order)


def test_curves_masks_and_advantages_are_those_that_were_trained_on(straggled, training):
    curves, metrics = training.get("curves/train"), straggled.metrics()
    assert curves["steps"] == [line["step"] for line in metrics]
    for name, values in curves["metrics"].items():
        assert values == [pytest.approx(line.get(name), rel=1e-5) for line in metrics], name
    assert training.get("curves/train", **{"from": 6})["steps"] == [7, 8]

    trained_tokens, masks_seen = dict.fromkeys(curves["steps"], 0), set()
    rollouts = straggled.export()
    for rollout in rollouts:
        detail, tokens = training.get(f"rollouts/{rollout['id']}"), training.get(f"rollouts/{rollout['id']}/tokens")
        (sequence,) = tokens["sequences"]
        group = [other for other in rollouts if other["group"] == rollout["group"]]
        assert [str(member["id"]) for member in detail["group_members"]] == [other["id"] for other in group]
        assert sequence["ids"] == rollout["tokens"] and rollout["prompt"] in "".join(sequence["texts"])
        assert [mask == "given" for mask in sequence["masks"]] == [p is None for p in rollout["logprobs"]]
        assert sequence["masks"].count("stale") == rollout["masked_tokens"]
        masks_seen.update(sequence["masks"])
        if rollout["trained_at_step"]:
            trained_tokens[rollout["trained_at_step"]] += sequence["masks"].count("trained")
            above = rollout["reward"] - sum(other["reward"] for other in group) / len(group)
            assert (tokens["advantage"] > 0, tokens["advantage"] < 0) == (above > 0, above < 0)
        else:
            assert tokens["advantage"] is None
    assert list(trained_tokens.values()) == [line["trained_tokens"] for line in metrics]
    assert masks_seen == {"given", "trained", "stale", "sampled"}


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/api/rollouts?step=x", 400, "step must be a whole number"),
        ("/api/rollouts?cursor=-1", 400, "cursor"),
        ("/api/rollouts?limit=1001", 400, "limit"),
        ("/api/rollouts?sort=up", 400, "newest, oldest"),
        ("/api/rollouts?cursor=999999&until=999999&q=%ff%00", 200, '"done":true'),
        ("/api/rollouts/x", 400, "whole number"),
        ("/api/rollouts/60/tokens", 404, "no rollout 60"),
        ("/api/curves/train?from=99", 200, '"steps":[]'),
        ("/api/curves/other", 404, "no such route"),
        ("/../job.toml", 404, "no such page"),
    ],
)
def test_odd_requests_get_a_clear_answer(viewer, path, status, words):
    response = viewer.request(path)
    assert response.status == status and words in response.body.decode()


@pytest.mark.parametrize(
    "headers",
    [{"Host": "rebound.example"}, {"Origin": "http://other.example"}, {"Sec-Fetch-Site": "same-site"}],
)
def test_another_site_needs_the_key(viewer, headers):
    assert viewer.request("/api/run", {"Host": "localhost:1234"}).status == 200
    assert viewer.request("/api/run", headers).status == 401
    assert viewer.request("/api/run", headers | {"Authorization": "Bearer "}).status == 401
    assert viewer.request("/api/run", headers | {"Authorization": f"Bearer {viewer.key}"}).status == 200
    assert viewer.request("/api/run", method="DELETE").status == 405


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_needs_the_key(viewer):
    def as_another_user(path, headers=None):
        os.seteuid(65534)
        try:
            connection = viewer.connect()
        finally:
            os.seteuid(0)
        return viewer.request(path, headers, connection=connection)

    assert viewer.request("/api/run").status == 200
    assert as_another_user("/api/run").status == 401
    assert as_another_user("/api/run", {"Authorization": "Bearer " + "0" * len(viewer.key)}).status == 401
    assert as_another_user("/api/run", {"Authorization": f"Bearer {viewer.key}"}).status == 200
    page = as_another_user("/")
    assert page.status == 200 and viewer.key.encode() not in page.body


def test_the_command_says_where_it_listens_or_why_it_cannot(evaluated, viewer):
    assert "choose another --port" in evaluated("ui", evaluated.run, "--port", viewer.port, status=2).stderr
    for command in ["ui", "diagnose"]:
        assert "is not a run" in evaluated(command, evaluated.folder, status=2).stderr
    with subprocess.Popen([evaluated.program, "ui", evaluated.run], stdout=subprocess.PIPE, text=True) as process:
        line = process.stdout.readline()
        process.terminate()
    assert line.startswith(f"{evaluated.run} is at http://127.0.0.1:86")


def test_it_follows_a_folder_that_is_given_to_another_run(baton, evaluated, straggled):
    shutil.copytree(evaluated.run / "ledger", baton.run / "ledger")
    with serve(baton) as viewer:
        assert len(viewer.find(reward="partial")) == 1
        shutil.rmtree(baton.run)
        shutil.copytree(straggled.run / "ledger", baton.run / "ledger")
        baton.wait_until(lambda: viewer.get("run")["kind"] == "train")
        assert viewer.find(reward="partial") == [] and len(viewer.get("curves/train")["steps"]) == 8
