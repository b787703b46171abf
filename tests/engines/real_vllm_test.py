"""Jobs against a real vLLM, whose program $BATON_VLLM names. A build for CPU will do."""

import contextlib
import os
import signal
import socket
import subprocess
import time
import urllib.request

import pytest

from tests.engines.jobs import assert_trained_on_its_own_samples, engine_job

pytestmark = [pytest.mark.slow, pytest.mark.skipif("BATON_VLLM" not in os.environ, reason="set BATON_VLLM")]

SETTINGS = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_NO_USAGE_STATS": "1"}
SETTINGS |= {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_HOST_IP": "127.0.0.1", "HF_HUB_OFFLINE": "1"}


@contextlib.contextmanager
def vllm(model, port):
    argv = [os.environ["BATON_VLLM"], "serve", model, "--host", "127.0.0.1", "--port", str(port), "--enforce-eager"]
    argv += [
        "--logprobs-mode",
        "processed_logprobs",
        "--dtype",
        "float32",
        "--skip-tokenizer-init",
        "--enable-scale-out",
    ]
    process = subprocess.Popen(argv, env=os.environ | SETTINGS, start_new_session=True)
    try:
        while True:
            assert process.poll() is None
            with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_training_survives_the_death_of_the_server(baton, tiny_llama, port):
    with vllm(tiny_llama, port) as url:
        launcher = baton.start(*engine_job(baton, "run", tiny_llama, "vllm", [url], "train.steps=6"))
        baton.wait_until(lambda: len(baton.metrics()) >= 2 or launcher.poll() is not None, seconds=600)
    assert launcher.poll() is None
    with vllm(tiny_llama, port):
        assert launcher.wait() == 0
    assert_trained_on_its_own_samples(baton)
    print([line["logprob_gap_max"] for line in baton.metrics()])
