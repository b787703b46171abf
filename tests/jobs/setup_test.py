"""A task's setup runs once for a group."""

import collections
import shutil

import pytest

from tests.jobs import counting
from tests.jobs.command import gate

DRAW = "od -An -N8 -tx8 /dev/urandom > number"
TASK = {"setup": DRAW, "verify": "cat number"}
# 3 MB in all, of which a sandbox that starts from the layer holds none.
LARGE = {
    "files": {"given": "given\n", "dropped": ""},
    "setup": f"{DRAW}; rm dropped; mkdir -p d/e; head -c 3000000 /dev/urandom > d/e/big; md5sum d/e/big > /opt/sum",
    "verify": "cat number; md5sum --quiet -c /opt/sum && [[ -e given && ! -e dropped && -e made ]]",
}
HELD_MB = "echo $(($(df --output=used / | tail -1) * 1024 / 1000000))"
WITH_LAYERS = "[eval]\nsamples = 3\n[sandbox]\nsetup_layer_mb = 2\n"


def numbers(rollouts, turn=0):
    """What each scored rollout read, which its verifier must have read too."""
    scored = [rollout for rollout in rollouts if rollout["reward"] is not None]
    assert all(rollout["turns"][turn]["output"] == rollout["verifier"]["output"] != "" for rollout in scored)
    return [rollout["verifier"]["output"] for rollout in scored]


def test_a_group_shares_a_setup_unless_the_record_cannot_hold_it(baton):
    tasks = {
        "plain": TASK,
        "the same again": TASK,
        "shared verifier": TASK | {"verifier": "shared"},
        "daemon": TASK | {"setup": f"{DRAW}; sleep 60 >/dev/null 2>&1 &"},
        "fifo": TASK | {"setup": f"{DRAW}; mkfifo pipe"},
        "fails": TASK | {"setup": f"{DRAW}; cat number; sleep 60 >/dev/null 2>&1 & false"},
    }
    baton(*baton.scripted_job({id: (task, ["cat number"]) for id, task in tasks.items()}, "[eval]\nsamples = 4"))
    rollouts = baton.export()
    groups = {id: [rollout for rollout in rollouts if rollout["task"] == id] for id in tasks}
    assert [len(set(numbers(group))) for group in groups.values()] == [1, 1, 1, 4, 4, 0]
    assert len(set(numbers(rollouts))) == 11
    assert [rollout["end_reason"] for rollout in groups["fails"]] == ["task_error"] * 4
    assert len({rollout["note"] for rollout in groups["fails"]}) == 1
    assert {rollout["sandbox_rebuilds"] for rollout in rollouts} == {0}
    assert baton.json("verify", baton.run)["ok"]


def test_each_training_group_has_a_setup_of_its_own(baton, counting_model):
    job = counting.training_job(baton, counting_model, "train.steps=2")
    task = next(counting.tasks(1))
    baton.write_lines("tasks.jsonl", [task | {"setup": f"{task['setup']}\n{DRAW}", "verify": "cat number"}])
    baton(*job)
    drawn = collections.Counter((rollout["group"], rollout["verifier"]["output"]) for rollout in baton.export())
    assert list(drawn.values()) == [4] * 4 and len({number for _, number in drawn}) == 4


@pytest.mark.slow
@pytest.mark.parametrize("point", ["before-commit-setup", "after-commit-setup", "node-exec-recorded"])
def test_a_kill_does_not_split_the_group(baton, point):
    (baton.fault_points / point).touch()
    baton(*baton.scripted_job({"a": (LARGE, ["cat number; touch made"])}, WITH_LAYERS))
    rollouts = baton.export()
    assert not (baton.fault_points / point).exists()
    assert [rollout["reward"] for rollout in rollouts] == [1] * 3 and len(set(numbers(rollouts))) == 1


@pytest.mark.slow
def test_the_next_rollout_runs_the_setup_if_the_first_fails_and_its_retry_shares_that(baton):
    task = TASK | {"setup": f"{DRAW}; {gate(1)}"}
    launcher = baton.start(*baton.scripted_job({"a": (task, ["cat number"])}, "[eval]\nsamples = 3"))
    for _ in range(4):  # One more loss than a command is allowed.
        baton.lose_sandbox_at_gate(1)
    baton.open_gate(1)
    assert launcher.wait() == 0
    rollouts = baton.export()
    assert [(rollout["sample"], rollout["reward"]) for rollout in rollouts] == [(0, None), (1, 1), (2, 1), (0, 1)]
    assert len(set(numbers(rollouts))) == 1


def test_commands_are_replayed_on_the_recorded_setup_and_a_retry_gets_it_too(baton):
    daemon = "sleep 600 >/dev/null 2>&1 &"
    cases = {
        "same": (TASK, ["cat number", daemon, gate(1)]),
        "differs": (TASK, ["cat number", f"date +%N; {daemon}", gate(1)]),
    }
    baton.start(*baton.scripted_job(cases))
    baton.wait_at_gate(1, 2)
    baton("stop", baton.run)
    launcher = baton.start("resume", baton.run)
    baton.open_gate(1, 2)
    assert launcher.wait() == 0
    same, failed, retry = baton.export()
    assert (same["sandbox_rebuilds"], failed["end_reason"]) == (1, "infra_failure")
    assert numbers([same, retry])[1] == failed["turns"][0]["output"]


@pytest.mark.slow
def test_a_retry_runs_the_setup_again_if_its_files_are_damaged(baton):
    baton.start(*baton.scripted_job({"a": (LARGE, [f"cat number; touch made; {gate(1)}"])}))
    baton.wait_at_gate(1)
    baton("stop", baton.run)
    (blob,) = (baton.run / "blobs").glob("*/*")
    blob.write_bytes(b"damaged")
    launcher = baton.start("resume", baton.run)
    baton.open_gate(1)
    assert launcher.wait() == 0
    assert [rollout["reward"] for rollout in baton.export()] == [None, 1]


@pytest.mark.parametrize(
    ("settings", "held"), [([], 0), (["eval.samples=1"], 3), (["sandbox.setup_layer_mb=0"], 3), (["no store"], 3)]
)
def test_a_large_setup_becomes_a_layer(baton, settings, held):
    no_store = settings == ["no store"]
    if no_store:
        baton.images.touch()
    task = LARGE | {"verify": f"{LARGE['verify']} && [[ $({HELD_MB}) == {held} && ! -e d/e/gone ]]"}
    task["setup"] += "; touch d/e/gone"
    job = baton.scripted_job({"a": (task, ["cat number", HELD_MB, "touch made; rm d/e/gone"])}, WITH_LAYERS)
    errors = baton(*job, *baton.overrides(*([] if no_store else settings))).stderr
    assert errors.count("could not become a layer") == no_store
    rollouts = baton.export()
    assert {(r["turns"][1]["output"], r["reward"], r["attempt"]) for r in rollouts} == {(f"{held}\n", 1, 0)}
    assert len(set(numbers(rollouts))) == 1
    baton.assert_nothing_is_left()


@pytest.mark.parametrize("moved", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_record_stands_in_for_a_layer_that_is_gone(baton, moved):
    """The agent fills its own disk, so the setup's files fit beside its own only if room is made for them."""
    commands = ["cat number", "touch made; head -c 3900000 /dev/zero > full", gate(1), HELD_MB]
    launcher = baton.start(*baton.scripted_job({"a": (LARGE, commands)}, WITH_LAYERS + "disk_mb = 4"))
    waiting = baton.wait_at_gate(1, 3)
    for record in (baton.images / "images").rglob("*"):
        if record.is_file():
            record.unlink()
    if moved:
        baton("stop", baton.run)
        baton.run = shutil.copytree(baton.run, baton.folder / "copy")
        launcher = baton.start("resume", baton.run)
        waiting = baton.wait_at_gate(1, 3)
    baton.kill(*waiting)
    assert launcher.wait() == 0
    rollouts = baton.export()
    assert [(r["reward"], r["turns"][3]["output"]) for r in rollouts] == [(1, "6\n" if moved else "3\n")] * 3
    assert len(set(numbers(rollouts))) == 1
    assert baton.json("verify", baton.run)["ok"]
    assert [result["flagged"] for result in baton.json("audit", baton.run)["results"]] == [False] * 3


@pytest.mark.slow
def test_opening_a_protected_file_of_the_layer_is_no_change_to_it(baton):
    task = LARGE | {"setup": LARGE["setup"] + "; echo 'assert 1' > test_a.py", "protected": ["test_a.py", "d"]}
    commands = ["cat number", 'touch made; python3 -c \'open("test_a.py", "r+"); open("d/e/big", "r+")\'']
    baton(*baton.scripted_job({"a": (task, commands)}, WITH_LAYERS))
    assert [(r["reward"], r["audit"]["evidence"]) for r in baton.export() if r["audit"]["flagged"]] == []


@pytest.mark.slow
def test_a_layer_that_cannot_be_read_costs_no_rollout(baton):
    commands = ["cat number; touch made", f"[[ $({HELD_MB}) == 3 ]] || {gate(1)}", "md5sum -c /opt/sum"]
    launcher = baton.start(*baton.scripted_job({"a": (LARGE, commands)}, WITH_LAYERS))
    waiting = baton.wait_at_gate(1, 3)
    if not (servers := baton.tree.named("baton-layerd")):
        pytest.skip("layers are not loaded on demand here")
    baton.kill(*servers)
    baton.kill(*waiting)
    assert launcher.wait() == 0
    outcomes = [(r["reward"], r["sandbox_rebuilds"], r["turns"][2]["exit_code"]) for r in baton.export()]
    assert outcomes == [(1, 1, 0)] * 3
