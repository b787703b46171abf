"""Tasks with images and layers of their own."""

import shutil

import pytest

from tests.jobs.command import gate

READS_TOOL = {"layers": ["tool"], "verify": "cat /opt/tool/version"}


def store(baton, name, prefix, **files):
    folder = baton.folder / "source"
    folder.mkdir()
    for file, text in files.items():
        (folder / file).write_text(text)
    baton("image", "import", folder, "--name", name, "--prefix", prefix)
    shutil.rmtree(folder)


def test_layers_are_stacked_in_order_for_the_agent_and_the_verifier(baton):
    store(baton, "repo:v1", "/workspace", low="low\n", both="low\n", dropped="")
    (baton.folder / "sets/top/workspace").mkdir(parents=True)
    (baton.folder / "sets/top/workspace/both").write_text("top\n")
    checks = {"verify": "cat low both made; test ! -e dropped"}
    cases = {
        "layers": (checks | {"layers": ["repo:v1", "./top"]}, ["cat both > made; rm dropped"]),
        "a stored image": (checks | {"image": "repo:v1", "layers": ["baton/base"]}, ["cat both > made; rm dropped"]),
    }
    job = baton.scripted_job(cases)
    (baton.folder / "tasks.jsonl").rename(baton.folder / "sets/tasks.jsonl")
    baton(*job, "--set", "tasks.path=sets/tasks.jsonl")
    outcomes = [(rollout["reward"], rollout["verifier"]["output"]) for rollout in baton.export()]
    assert outcomes == [(1, "low\ntop\ntop\n"), (1, "low\nlow\nlow\n")]
    assert baton.json("replay", baton.run, 0)["diverged_at"] is None
    assert "could not be run again" not in baton("audit", baton.run, "--json").stdout


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"image": "bars.png"}, 'pictures such as bars.png go in the list "images"'),
        ({"image": "pyton"}, 'task a: unknown image "pyton"'),
        ({"layers": ["baton/base", "tol:v2"]}, 'task a: unknown image "tol:v2"'),
        ({"layers": "./absent"}, "absent is not a folder"),
        ({"image": "Not A Name"}, "Not A Name"),
    ],
)
def test_a_missing_image_is_refused_before_the_run_begins(baton, fields, cause):
    assert cause in baton(*baton.scripted_job({"a": (fields | {"verify": "true"}, [])}), status=2).stderr
    assert not baton.run.exists()


def test_an_image_without_a_shell_is_the_tasks_error_and_a_wrecked_one_the_agents(baton):
    store(baton, "tool", "/opt/tool", version="1")
    bare = {"image": "tool", "verify": "true"}
    wreck = ["[[ $(</proc/1/comm) == baton-guest ]] && rm /lib64; exit", ":"]
    cases = {"acts": (bare, ["true"]), "idle": (bare, []), "wrecks": (READS_TOOL, wreck)}
    rollouts = baton.evaluate(cases, "[verifier]\ncrash_reward = -1").values()
    assert [(r["reward"], r["end_reason"]) for r in rollouts] == [(None, "task_error")] * 2 + [
        (-1, "environment_crash")
    ]


@pytest.mark.slow
def test_a_new_tag_changes_nothing_until_the_old_image_is_gone(baton):
    store(baton, "tool", "/opt/tool", version="old")
    cases = {name: (READS_TOOL, [gate(1), "cat /opt/tool/version"]) for name in "abc"}
    baton.start(*baton.scripted_job(cases, "[rollout]\nmax_in_flight = 1"))
    baton.wait_at_gate(1)
    store(baton, "tool", "/opt/tool", version="new")
    baton.open_gate(1)
    baton.wait_at_gate(1)
    baton("stop", baton.run)
    baton.start("resume", baton.run)
    baton.open_gate(1)
    baton.wait_at_gate(1)
    baton("stop", baton.run)

    shutil.rmtree(baton.images)
    assert 'unknown image "tool"' in baton("resume", baton.run, status=2).stderr
    store(baton, "tool", "/opt/tool", version="new")
    launcher = baton.start("resume", baton.run, log=baton.folder / "log")
    baton.open_gate(1)
    assert launcher.wait() == 0 and "the image that tool named is gone" in (baton.folder / "log").read_text()
    seen = [(rollout["turns"][1]["output"], rollout["verifier"]["output"]) for rollout in baton.export()]
    assert seen == [("old", "old"), ("old", "old"), ("new", "new")]


def test_an_outage_of_the_store_is_never_a_reward(baton):
    """The first rollout meets it in its verifier, and its retry when it creates a sandbox."""
    baton.environment["BATON_STORE_PATIENCE_SECONDS"] = "0"
    store(baton, "tool", "/opt/tool", version="1")
    launcher = baton.start(*baton.scripted_job({"a": (READS_TOOL, [gate(1)])}, "[rollout]\nmax_retries = 1"))
    waiting = baton.wait_at_gate(1)
    baton.images.rename(baton.folder / "unplugged")
    baton.images.symlink_to(baton.images)
    baton.kill(*waiting)
    assert launcher.wait() == 0
    outcomes = [(r["reward"], r["end_reason"], r["turns"][0]["exit_code"]) for r in baton.export()]
    assert outcomes == [(None, "infra_failure", 0), (None, "infra_failure", None)]
