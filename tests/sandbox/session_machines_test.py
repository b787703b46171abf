"""Sessions without privileges, among pauses, and while the image's store fails."""

import contextlib
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sandbox import layers
from tests.sandbox.machines import Machine
from tests.sandbox.service import Service, refusal, wait_until
from tests.sandbox.sessions import Box, finish


class ServiceOn(Service):
    def __init__(self, machine, programs):
        self.machine = machine
        super().__init__(programs, machine.folder, environment=machine.options["env"])

    def start(self):
        self.argv = self.machine.wrapped(*self.argv)
        super().start()


@pytest.mark.parametrize("kind", ["root", "cluster", pytest.param("docker", marks=pytest.mark.slow)])
def test_many_sessions_among_pauses(programs, tmp_path, kind):
    if os.geteuid() != 0 and kind != "cluster":
        pytest.skip("needs root")

    def work(seed):
        generator = random.Random(seed)
        for _ in range(5):
            content = generator.randbytes(generator.choice([1, 300_000]))
            box.write(f"{seed}/in", content)
            pid, events = box.start(f"cat >{seed}/out; cat {seed}/in", keep_input_open=True)
            box.control(pid, input=content)
            box.control(pid, close_input=True)
            assert finish(events).output == box.read(f"{seed}/out") == content
            assert box.exec(f"cmp {seed}/in {seed}/out", record_changes=True).exit_code == 0

    with (
        contextlib.closing(Machine(programs, tmp_path, tmp_path / "scratch", kind)) as machine,
        ServiceOn(machine, programs) as service,
        Box(service) as box,
        ThreadPoolExecutor() as pool,
    ):
        workers = [pool.submit(work, seed) for seed in range(4)]
        for _ in range(20):
            box.node.Pause(ids=[box.ref["id"]])
            box.files.Stat(**box.file("/"))
        for worker in workers:
            worker.result()
        wait_until(lambda: not box.exec("").background_processes)
        assert box.run("sleep 600", timeout_seconds=0.05).timed_out
        if kind == "docker":
            assert refusal(box.run, script="true", terminal={}).startswith("FAILED_PRECONDITION")
        for _ in range(3):
            reply = service.stub("FnCall").Call(language="python", code=b"print(open('/dev/stdin').read())", input=b"a")
            assert reply.run.output == b"a\n"


@layers.needs_root
def test_a_store_outage_is_not_the_codes_failure(programs, tmp_path):
    machine = layers.Machine(programs, tmp_path)
    machine.add("layer", layers.tar(layers.entry("data", random.Random(1).randbytes(1 << 20))))
    spec = {"layers": ["layer"]}
    with Service(programs, tmp_path, environment=machine.environment) as service, Box(service, **spec) as box:
        (machine.store / "packs").rename(machine.store / "away")
        for error in [
            refusal(box.run, script="cat /data"),
            refusal(box.read, path="/data"),
            refusal(service.stub("FnCall").Call, spec=spec, language="bash", code=b"cat /data || true"),
        ]:
            assert error.startswith("INTERNAL: the image store failed")
