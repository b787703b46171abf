"""Set-up on a machine that has no micromamba."""

import functools
import http.server
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

SETUP = Path(__file__).resolve().parents[1] / "tools/setup"
TOOLS = ["cat", "chmod", "id", "mkdir", "mv", "rm", "sha256sum"]


@pytest.fixture
def fetch(tmp_path):
    """Runs find_micromamba against a loopback server that holds `release`, on a PATH that has only `downloaders`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def run(release, downloaders, pinned):
        (tmp_path / "release").write_text(release)
        (tmp_path / "bin").mkdir()
        for tool in TOOLS + downloaders:
            (tmp_path / "bin" / tool).symlink_to(shutil.which(tool) or pytest.skip(f"no {tool} here"))
        script = f"source {SETUP}/paths.sh; source {SETUP}/install.sh; MICROMAMBA_SHA256=$(sha256sum <<<'{pinned}')"
        environment = {
            "PATH": tmp_path / "bin",
            "BATON_CACHE": tmp_path / "cache",
            "BATON_MICROMAMBA_URL": f"http://127.0.0.1:{server.server_port}/release",
        }
        command = ["/bin/bash", "-euc", script + "; MICROMAMBA_SHA256=${MICROMAMBA_SHA256%% *}; find_micromamba"]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    yield run
    server.shutdown()


@pytest.mark.parametrize("downloaders", [["curl"], ["wget"], []])
def test_fetches_the_pinned_release(fetch, downloaders):
    result = fetch("#!/bin/sh\necho mamba\n", downloaders, pinned="#!/bin/sh\necho mamba")
    assert subprocess.check_output([result.stdout.strip()]) == b"mamba\n"


def test_refuses_another_file(fetch, tmp_path):
    result = fetch("something else\n", [], pinned="the release")
    assert result.returncode == 1 and "does not have the pinned checksum" in result.stderr
    assert list((tmp_path / "cache").iterdir()) == []
