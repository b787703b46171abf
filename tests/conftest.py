"""Fixtures shared by the end-to-end tests."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

pytest.register_assert_rewrite("tests.jobs.chaos", "tests.jobs.command", "tests.jobs.counting")

from tests.jobs import counting  # noqa: E402
from tests.jobs.command import EXAMPLES, Baton  # noqa: E402


@pytest.fixture(scope="session")
def programs():
    """The folder of freshly built programs, as `./baton` installs them."""
    subprocess.run([ROOT / "tools/setup/build"], check=True)
    script = 'source tools/setup/paths.sh && echo "$BATON_BUILD/bin"'
    return Path(subprocess.check_output(["bash", "-c", script], cwd=ROOT, text=True).strip())


@pytest.fixture(scope="session")
def build():
    """Builds a test-only program by its label, such as "//model/text:probe", and returns its path."""

    def build_label(label):
        subprocess.run([ROOT / "tools/bazel", "build", "--show_result=0", label], check=True)
        return ROOT / "bazel-bin" / label.removeprefix("//").replace(":", "/")

    return build_label


@pytest.fixture(scope="session")
def reference_data():
    """Data that the repository may not hold: public task sets and large golden tensors."""
    folder = Path(os.environ.get("BATON_REFERENCE_DATA", ROOT.parent / "shared/data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("set BATON_REFERENCE_DATA to run this test")
    return folder


@pytest.fixture
def baton(programs, tmp_path):
    with contextlib.closing(Baton(programs, tmp_path)) as command:
        yield command


@pytest.fixture(scope="session")
def counting_model(programs, tmp_path_factory):
    """A tiny V4.1 that has learned the episodes of counting.py."""
    with contextlib.closing(Baton(programs, tmp_path_factory.mktemp("counting"))) as baton:
        return counting.teach(baton, EXAMPLES / "quickstart/model")
