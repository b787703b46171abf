"""The `baton` command on machines that lack privileges. See without_privileges.py."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.jobs.command import Baton
from tests.sandbox.without_privileges import NOBODY

ROOT = Path(__file__).resolve().parents[2]
WRAPPER = [sys.executable, "-IS", Path(__file__).with_name("without_privileges.py")]


def setup_paths(*names):
    script = "source tools/setup/paths.sh && printf '%s\\n' " + " ".join(f'"${name}"' for name in names)
    return subprocess.check_output(["bash", "-c", script], cwd=ROOT, text=True).splitlines()


class Machine(Baton):
    """`kind` is "root", or the wrapper's arguments. Whoever is not root is a cluster user already."""

    def __init__(self, programs, folder, scratch, kind):
        super().__init__(programs, folder)
        cache, *installed = setup_paths("BATON_CACHE", "BATON_DEPS", "BATON_BASE_IMAGE")
        installed = [os.path.realpath(path) for path in installed]  # The programs name their libraries so.
        self.kind = kind.split()
        self.shown = [programs, folder, ROOT / "examples", *installed]
        self.is_wrapped = os.geteuid() == 0 and kind != "root"
        if self.is_wrapped and ("cluster" in self.kind or "--user" in self.kind):
            os.chown(folder, NOBODY, NOBODY)
            scratch = folder / "scratch"
        self.scratch = scratch
        own = {"HOME": folder, "BATON_SCRATCH": scratch, "BATON_IMAGE_STORE": folder / "store", "BATON_CACHE": cache}
        self.options["env"] |= {name: str(value) for name, value in own.items()}
        self.options["env"].pop("XDG_RUNTIME_DIR", None)

    def wrapped(self, *words):
        wrapper = [*WRAPPER, *self.kind, *(f"--show={path}" for path in self.shown), "--"]
        return [*(wrapper if self.is_wrapped else []), *map(str, words)]

    def _argv(self, arguments):
        return self.wrapped(self.program, *arguments)

    def outside(self, *words):
        """Runs a program on the machine, and not in a sandbox."""
        return subprocess.run(self.wrapped(*words), capture_output=True, text=True, timeout=300, **self.options)

    def bash(self, script, *options, status=0):
        """Runs a script in a new sandbox, and returns its standard output."""
        return self("sandbox", "run", *options, "--", "bash", "-c", script, status=status).stdout


def shared_scratch(tmp_path_factory):
    """One for all tests, since an image's first confined sandbox copies it."""
    return tmp_path_factory.getbasetemp() / "seats"


@pytest.fixture
def machine(request, programs, tmp_path, tmp_path_factory):
    kind = getattr(request, "param", "docker")
    if os.geteuid() != 0 and kind != "cluster":
        pytest.skip("needs root")
    with contextlib.closing(Machine(programs, tmp_path, shared_scratch(tmp_path_factory), kind)) as command:
        yield command
