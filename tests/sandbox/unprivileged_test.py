"""Jobs as root in an unprivileged Docker container, and as a cluster user. confined_test.py has more on the first."""

import subprocess

import pytest

from tests.sandbox.machines import ROOT, machine  # noqa: F401
from tests.sandbox.owned_package import write_repository

# ruff: noqa: F811

on_both = pytest.mark.parametrize("machine", ["docker", "cluster"], indirect=True)


@on_both
def test_a_job_is_verified_and_says_what_is_not_enforced(machine):
    is_confined = machine.kind == ["docker"]
    lacks = "! test -e /dev/fuse && ! mkdir /sys/fs/cgroup/new && ! unshare --mount true"
    assert not machine.is_wrapped or machine.outside("sh", "-c", lacks).returncode == 0
    verifier = {"verify": "bash /tests/check", "verify_files": {"check": "[[ $(<d/locked/sum) == 5 && ! -e given ]]"}}
    work = ["mkdir -p d/locked; cd d; n=$(<../given)", "echo $((n + 3)) >locked/sum; chmod 500 locked; rm ../given"]
    probes = [
        "ls /tests",
        f"ls {machine.folder}",
        ": </dev/tcp/127.0.0.1/9",
        "kill -9 $PPID; chown 12:34 . && echo alive",
        "cat <(echo a) /dev/stdin <<<b >>/dev/stderr",
    ]
    cases = {
        "right": ({"files": {"given": "2"}, **verifier}, work),
        "wrong": ({"files": {"given": "1"}, **verifier}, work),
        "partial": ({"verify": "echo 0.25 >$REWARD_FILE"}, probes),
        "slow": ({"verify": "true"}, ["x=kept; sleep 1000 & p=$!", "sleep 1001", "kill -0 $p && echo $x"]),
    }
    result = machine(*machine.scripted_job(cases, "command_timeout = 2"))
    rollouts = {rollout["task"]: rollout for rollout in machine.export()}
    rewards = {task: rollout["reward"] for task, rollout in rollouts.items()}
    assert rewards == {"right": 1, "wrong": 0, "partial": 0.25, "slow": 1}
    turns = rollouts["partial"]["turns"]
    assert [turn["exit_code"] for turn in turns[:5]] == [2, 2, 1, 0, 0]
    assert turns[3]["output"].endswith("alive\n") and turns[4]["output"] == "a\nb\n"
    assert [(turn["exit_code"], turn["output"]) for turn in rollouts["slow"]["turns"][1:3]] == [
        (137, ""),
        (0, "kept\n"),
    ]

    warnings = " ".join(result.stderr.split())
    if machine.is_wrapped:
        assert "The memory limit holds for each process" in warnings and "CPU limit is not enforced" in warnings
    for text in ["confined by chroot", "disk limit holds for each file", "are read-only", "no network"]:
        assert (text in warnings) == is_confined
    machine.assert_nothing_is_left()


@on_both
def test_a_short_quickstart(machine):
    size = ["train.steps=1", "train.prompts_per_step=2", "train.group_size=2", "eval.tasks.limit=2"]
    result = machine.json(*machine.quickstart("warm_start.steps=0", *size))
    assert (result["state"], result["step"]) == ("finished", 1)
    assert {rollout["reward"] for rollout in machine.export()} == {0}


@pytest.mark.slow
@on_both
def test_the_quickstart(machine):
    result = machine.json(*machine.quickstart())
    assert result["eval_after"] >= max(0.8, result["eval_before"] + 0.35)


@on_both
def test_doctor_names_the_mode(machine):
    report = machine.json("doctor")
    assert report["mode"] == ("confined" if machine.kind == ["docker"] else "container")
    passed = {check["name"] for check in report["checks"] if check["ok"]}
    assert passed >= {"sandboxes", "tools", "hardening", "pids", "image files"}
    if report["mode"] == "confined":
        assert not passed & {"isolation", "memory", "disk", "cpu", "network", "image folders", "evidence"}
        assert "will be confined" in machine.outside(ROOT / "tools/setup/check_sandboxes.sh").stderr


@pytest.mark.parametrize("machine", ["docker --user"], indirect=True)
def test_an_ordinary_user_in_docker_gets_the_remedies_and_no_sandbox(machine):
    result = machine("sandbox", "run", "--", "echo", "ran", status=1)
    assert result.stdout == ""
    script = (ROOT / "tools/setup/check_sandboxes.sh").read_text()
    for text in [result.stderr, machine("doctor", status=1).stdout, machine.outside("bash", "-c", script).stderr]:
        assert all(remedy in text for remedy in ["sandbox.service", "--privileged", "root"])


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["root", "cluster"], indirect=True)
def test_apt_and_changes_of_owner_work_with_one_user(machine):
    image = subprocess.check_output([ROOT / "tools/setup/apt_image.sh"], text=True).strip()
    machine.shown.append(image)
    write_repository(machine.folder / "layer/repository")
    script = """set -e
        echo 'deb [trusted=yes] file:/repository ./' >/etc/apt/sources.list
        apt-get update >&2
        apt-get install --yes owned >&2
        dpkg-query --show --showformat '${Status}\n' owned
        cat /usr/share/owned/note
        ls /var/log/owned
        useradd --create-home ada
        chown -R ada: /home/ada
        id -nu ada
        tar xf /repository/files.tar --same-owner
        stat -c '%a %u' usr/share/owned/note /home/ada/."""
    output = machine.bash(script, "--image", image, "--layer", machine.folder / "layer").splitlines()
    assert output[:5] == ["install ok installed", "installed", "started", "ada", "440 0"]
    assert output[5].endswith(" 0")
    assert machine.bash("ls /etc/apt/apt.conf.d /etc/dpkg/dpkg.cfg.d | grep -c baton", status=1) == "0\n"
