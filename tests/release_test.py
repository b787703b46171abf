"""Baton as it is installed: away from its checkout, its build and its libraries' prefix."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHORT = ["warm_start.steps=3", "train.steps=1", "train.prompts_per_step=2", "train.group_size=2", "eval.tasks.limit=2"]
# Root cannot show that an installation needs no root, nor that it reads nothing of root's.
ORDINARY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


class Machine:
    """A user with an empty home, and none of this process's variables."""

    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "my home"
        self.home.mkdir()
        folder.chmod(0o755)
        if ORDINARY:
            os.chown(self.home, ORDINARY["user"], ORDINARY["group"])

    def __call__(self, *argv, status=0, **variables):
        environment = {"HOME": self.home, "PATH": f"{self.home}/.local/bin:/usr/bin:/bin"} | variables
        result = subprocess.run(argv, cwd=self.home, env=environment, capture_output=True, text=True, **ORDINARY)
        assert result.returncode == status, result.stderr
        return result

    def quickstart(self, prefix, settings):
        """Also checks that every library that any of its processes loads is the installation's or the system's."""
        options = [word for setting in settings for word in ("--set", setting)]
        argv = [prefix / "bin/baton", "run", prefix / "share/baton/examples/quickstart.toml", "--json", *options]
        result = json.loads(self(*argv, LD_DEBUG="libs", LD_DEBUG_OUTPUT=self.home / "loaded").stdout)
        logs = "".join(path.read_text() for path in self.home.glob("loaded.*"))
        loaded = {Path(path).resolve() for path in re.findall(r"calling init: (.*)", logs)}
        foreign = {
            path for path in loaded if not any(map(path.is_relative_to, [prefix, "/usr/lib", "/usr/lib64", "/lib"]))
        }
        assert foreign == set() and {"libtorch_cpu.so", "libstdc++.so.6"} <= {
            p.name for p in loaded if prefix in p.parents
        }
        assert result["state"] == "finished"
        assert json.loads(self(prefix / "bin/baton", "verify", result["run"], "--json").stdout)["ok"]
        assert settings or result["eval_after"] >= max(0.8, result["eval_before"] + 0.35)


@pytest.fixture
def machine():
    with tempfile.TemporaryDirectory() as folder:  # Only its owner can reach pytest's own.
        yield Machine(Path(folder).resolve())


@pytest.fixture
def clone(tmp_path):
    """A clone of HEAD from a git URL, and a function that deletes it with its build."""
    checkout = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", "--depth", "1", ROOT.as_uri(), checkout], check=True)
    script = 'source tools/setup/paths.sh && echo "$BATON_BUILD"'
    build = Path(subprocess.check_output(["bash", "-c", script], cwd=checkout, text=True).strip())

    def delete():
        if checkout.exists():
            subprocess.run([checkout / "tools/bazel", "shutdown"], check=True)
            subprocess.run(["chmod", "-R", "u+w", build], check=True)
            build.with_suffix(".lock").unlink(missing_ok=True)
            shutil.rmtree(build)
            shutil.rmtree(checkout)

    yield checkout, delete
    delete()


def assert_pip_installs(requirement, folder, run):
    """Into a new environment, where the package then has all that it needs to read `run` and to join one."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", requirement], check=True)
    program = (
        "import baton, sys; from baton._protocol import message_types; message_types('Coordinator/LeaseBatch');"
        "print(baton.Run(sys.argv[1], command=sys.argv[2]).status().state)"
    )
    assert subprocess.check_output([folder / "bin/python", "-I", "-c", program, *run], text=True) == "finished\n"


@pytest.mark.slow
def test_an_installation_runs_from_anywhere_for_anyone(programs, machine):
    subprocess.run([ROOT / "tools/install", machine.folder / "first"], check=True)
    (release,) = (machine.folder / "first").rename(machine.folder / "moved").glob("lib/*")
    traces = ["-e", programs.parents[1] / "deps-", "-e", programs.parent]
    assert subprocess.run(["grep", "-rlF", *traces, release / "libexec", release / "lib"]).returncode == 1
    assert any(release.glob("share/licenses/libtorch-*/SPDX")) and (release / "share/docs/install.md").exists()

    prefix = machine.home / ".local"
    assert "First put it on your PATH" not in machine(release / "install").stdout
    shutil.rmtree(machine.folder / "moved")
    assert machine("baton", "--version").stdout == subprocess.check_output([programs / "baton", "--version"], text=True)
    machine("baton", "init")
    assert not (machine.home / ".cache").exists()
    assert '"mean_reward":1' in machine("baton", "eval", "job.toml", "--set", "agent.kind=oracle", "--json").stdout
    machine.quickstart(prefix, SHORT)

    (installed,) = prefix.glob("lib/*")
    machine(installed / "install", prefix)
    machine("baton", "status", "runs/quickstart")
    assert [path.name for path in (prefix / "lib").iterdir()] == [installed.name]
    assert "cannot write" in machine(installed / "install", "/proc/baton", status=2).stderr
    assert "inside the release" in machine(installed / "install", installed / "x", status=2).stderr
    machine("sh", "-c", "mkdir -p other/bin && echo mine >other/bin/baton")
    assert "in the way" in machine(installed / "install", "other", status=2).stderr
    assert (machine.home / "other/bin/baton").read_text() == "mine\n"


whole_or_short = pytest.mark.parametrize("settings", [SHORT, []], ids=["short", "whole"])


@pytest.mark.slow
@whole_or_short
def test_from_the_archive(clone, machine, tmp_path, settings):
    checkout, delete = clone
    subprocess.run([checkout / "tools/release/build", dist := machine.folder / "dist"], check=True)
    delete()
    subprocess.run(["sha256sum", "--check", *dist.glob("*.sha256")], cwd=dist, check=True)
    (archive,) = dist.glob("*.tar.gz")
    print(archive.name, archive.stat().st_size)
    machine("sh", "-c", 'tar xf "$0" && baton-*/install && rm -r baton-*', archive)
    machine.quickstart(prefix := machine.home / ".local", settings)
    (wheel,) = prefix.glob("share/baton/*.whl")
    assert wheel.read_bytes() == (dist / wheel.name).read_bytes()
    assert_pip_installs(wheel, tmp_path / "venv", [machine.home / "runs/quickstart", prefix / "bin/baton"])


@pytest.mark.slow
@whole_or_short
def test_from_a_git_url(clone, machine, tmp_path, settings):
    checkout, delete = clone
    subprocess.run([checkout / "tools/install", prefix := machine.folder / "prefix"], check=True)
    delete()
    machine.quickstart(prefix, settings)
    requirement = f"git+{ROOT.as_uri()}#subdirectory=python"
    assert_pip_installs(requirement, tmp_path / "venv", [machine.home / "runs/quickstart", prefix / "bin/baton"])
