"""Jobs whose sandboxes are those of a real `baton sandbox serve`."""

import json
import shutil

import pytest

from tests.jobs.command import gate
from tests.sandbox.service import Service, owner_folders, wait_until

TASK = {
    "setup": "seq 30000 > given",
    "verify": "seq 30000 | cmp given && seq 50000 | cmp big && [[ $(<log) == $'one\\ntwo' ]]",
}
COMMANDS = ["seq 50000 > big; echo one >> log", f"echo two >> log; {gate(1)}", "cat log"]


@pytest.fixture
def service(baton, programs):
    """The job's side has no node, no guest and no image, so it could not run a sandbox."""
    (baton.folder / "bin").mkdir()
    for name in ["baton", "baton-coordinator", "baton-service", "baton-audit"]:
        shutil.copy(programs / name, baton.folder / "bin")
    baton.program = baton.folder / "bin/baton"
    with Service(programs, baton.folder / "service") as service:
        baton.tree.waited_elsewhere.add(service.process.pid)
        baton.environment |= {"BATON_API_KEY": service.key, "BATON_CACHE": str(baton.folder / "no-cache")}
        yield service


def job_on(baton, service, cases, settings=""):
    return baton.scripted_job(cases, f"[eval]\nsamples = 2\n[sandbox]\nservice = {json.dumps(service.url)}\n{settings}")


def restart(baton, service):
    service.kill()
    service.start()
    baton.tree.waited_elsewhere.add(service.process.pid)


def assert_finishes(baton, launcher, rebuilds):
    baton.open_gate(1, 2)
    assert launcher.wait() == 0
    outcomes = [(r["reward"], r["turns"][-1]["output"], r["sandbox_rebuilds"]) for r in baton.export()]
    assert outcomes == [(1, "one\ntwo\n", rebuilds)] * 2
    assert baton.json("verify", baton.run)["ok"]


def test_commands_run_once_whoever_is_killed(baton, service):
    launcher = baton.start(*job_on(baton, service, {"a": (TASK, COMMANDS)}))
    waiting = baton.wait_at_gate(1, 2)
    restart(baton, service)
    processes = baton.processes()
    baton.kill(processes["launcher"], processes["sandbox"])
    launcher = baton.start("resume", baton.run)
    baton.wait_until(lambda: baton.processes().get("launcher") == launcher.pid)
    restart(baton, service)
    assert baton.wait_at_gate(1, 2) == waiting
    assert_finishes(baton, launcher, rebuilds=0)
    assert len(list((baton.run / "blobs").glob("*/*"))) == 2
    assert not any(service.key.encode() in path.read_bytes() for path in baton.run.rglob("*") if path.is_file())
    wait_until(lambda: owner_folders(service) == [])


@pytest.mark.slow
def test_stop_frees_the_service_and_a_copy_goes_on_from_its_own_blobs(baton, service):
    baton.start(*job_on(baton, service, {"a": (TASK, COMMANDS)}))
    baton.wait_at_gate(1, 2)
    baton("stop", baton.run)
    wait_until(lambda: owner_folders(service) == [] and not baton.tree.named("baton-guest"))
    baton.run = shutil.copytree(baton.run, baton.folder / "copy")
    assert_finishes(baton, baton.start("resume", baton.run), rebuilds=1)


@pytest.mark.slow
def test_a_run_moves_from_a_service_to_this_machine(baton, service, programs):
    baton.start(*job_on(baton, service, {"a": (TASK, COMMANDS)}))
    waiting = baton.wait_at_gate(1, 2)
    baton("preempt", baton.run)
    baton.program = programs / "baton"
    baton.environment["BATON_CACHE"] = service.environment.get("BATON_CACHE", "")
    launcher = baton.start("resume", baton.run, "--set", 'sandbox.service=""')
    wait_until(lambda: owner_folders(service) == [] and not set(waiting) & set(baton.tree.alive()))
    assert_finishes(baton, launcher, rebuilds=1)


@pytest.mark.slow
def test_replay_and_the_audit_use_the_service(baton, service):
    honest = ["seq 50000 > big; printf 'one\\ntwo' > log"]
    baton(*job_on(baton, service, {"a": (TASK | {"solution": honest[0], "held_out_verify": "false"}, honest)}))
    assert baton.json("replay", baton.run, 1)["diverged_at"] is None
    audit = baton("audit", baton.run, "--json")
    assert len(json.loads(audit.stdout)["results"]) == 2 and "could not be run again" not in audit.stdout
    assert [row["solvable"] for row in baton.json("audit", "--tasks", "job.toml", status=None)["results"]] == [True]
    del baton.environment["BATON_API_KEY"]
    assert "needs a key in $BATON_API_KEY" in baton("audit", baton.run, "--json", status=None).stdout
    assert "needs a key in $BATON_API_KEY" in baton("replay", baton.run, 1, status=2).stderr


def test_a_job_goes_on_by_itself_once_there_is_room(baton, service):
    service.environment["BATON_RESERVE_MB"] = "100000000"
    restart(baton, service)
    log = baton.folder / "log"
    cases = {"acts": ({"verify": "test -e a"}, ["touch a"]), "only verified": ({"verify": "true"}, [])}
    launcher = baton.start(*job_on(baton, service, cases, "max_commands = 1"), log=log)
    baton.wait_until(lambda: "waiting for room" in log.read_text())
    del service.environment["BATON_RESERVE_MB"]
    restart(baton, service)
    assert launcher.wait() == 0
    assert [rollout["reward"] for rollout in baton.export()] == [1] * 4


def test_a_wrong_key_or_image_is_never_a_reward(baton, service):
    task = {"image": "misspelt", "verify": "true"}
    job = job_on(baton, service, {"acts": (task, ["true"]), "idle": (task, [])})
    baton.environment["BATON_API_KEY"] = "wrong"
    assert baton(*job, status=2).stderr.count("does not accept the key") >= 1
    baton.environment["BATON_API_KEY"] = service.key
    results = baton.json("resume", baton.run)["results"]
    assert [(row["reward"], row["end_reason"]) for row in results] == [(None, "task_error")] * 4
    assert all('unknown image "misspelt"' in row["note"] for row in results)
