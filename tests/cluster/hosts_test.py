"""One job across four hosts, while its processes, its hosts and their network fail."""

import contextlib
import json
import os
import signal
import subprocess
import time

import pytest

from tests.certificates import Authority
from tests.cluster.hosts import make_hosts, with_descendants
from tests.jobs import counting
from tests.jobs.process_tree import is_alive, read

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can join hosts by a bridge")

LAYOUT = {
    "head": ["coordinator"],
    "a": ["gateway a", "node a", "inference-0"],
    "b": ["gateway b", "node b", "trainer --rank 0"],
    "c": ["node c", "inference-1", "trainer --rank 1"],
}
PROJECTS = 'version = 1\nprojects = {ours = {keys = ["our-key"]}, theirs = {keys = ["their-key"]}}\n'
GRPC_PORT = 8643


class Deployment:
    def __init__(self, baton, model):
        self.baton = baton
        self.hosts = make_hosts(baton, *LAYOUT)
        self.host_of = {part: self.hosts[host] for host, parts in LAYOUT.items() for part in parts}
        self.authority = Authority(baton.folder)
        self.running = {}
        self.seen = []
        (baton.folder / "nodes").mkdir()
        (baton.folder / "node-key").write_text("node-key")
        (baton.folder / "projects.toml").write_text(PROJECTS)
        baton.environment["BATON_API_KEY"] = "our-key"
        gateways = ",".join(f"https://{self.hosts[name].address}:8642" for name in "ab")
        settings = [f"sandbox.service='{gateways}'", f"sandbox.service_ca='{self.authority.certificate}'"]
        settings += ["launcher={kind='manual', interface='eth0'}", "trainer.ranks=2", "train.steps=1000"]
        settings += ["worker={count=2, threads=1, lease_seconds=6, rank_timeout=10, trust_rank_network=true}"]
        baton(*counting.training_job(baton, model, *settings, seconds=0.2), "--detach")
        for part in sorted(self.host_of, key=lambda part: not part.startswith(("node", "gateway"))):
            self.start(part)

    def start(self, part):
        host = self.host_of[part]
        kind = part.split()[0]
        if kind not in ("node", "gateway"):
            self.running[part] = host.start(self.baton.program, "role", self.baton.run, *part.split())
            return
        if kind == "node":
            flags = [
                "serve",
                "--port",
                8650,
                "--grpc-port",
                8651,
                "--gateway-key-file",
                "node-key",
                "--announce",
                "nodes",
            ]
            flags += ["--state", self.baton.folder / f"state-{host.name}"]
        else:
            flags = ["gateway", "--grpc-port", GRPC_PORT, "--projects", "projects.toml", "--nodes-folder", "nodes"]
            flags += ["--node-key-file", "node-key", "--tls-ca", self.authority.certificate, "--node-seconds", 4]
        flags += ["--host", host.address, *self.authority.issue(host.address).flags, "--json"]
        self.running[part] = host.start(self.baton.program, "sandbox", *flags, stdout=subprocess.PIPE)
        assert self.running[part].stdout.readline()

    def lose(self, *parts):
        """With all that they have started, sandboxes too."""
        self.observe()
        self.baton.kill(*(pid for part in parts for pid in with_descendants(self.baton, self.running[part].pid)))

    def observe(self):
        rollouts = self.baton.export()
        counting.assert_nothing_was_lost(self.seen, rollouts)
        self.seen = rollouts

    def take_a_step(self):
        steps = len(self.baton.metrics())
        self.baton.wait_until(lambda: len(self.baton.metrics()) > steps, seconds=300)

    def await_command_on(self, node):
        """Until a command that the node runs is under way, and then holds it there."""

        def hold():
            for pid in set(self.baton.tree.named("sleep")) & set(with_descendants(self.baton, self.running[node].pid)):
                with contextlib.suppress(ProcessLookupError):
                    if read(pid, "cmdline") == "sleep\x000.2\x00":
                        os.kill(pid, signal.SIGSTOP)
                        return True

        self.baton.wait_until(hold)

    def await_new_worker(self, host):
        """Until the processes that it has now are dismissed."""
        old = {p["pid"] for p in self.baton.status()["processes"] if p["host"] == host and p["role"] != "sandbox"}
        self.baton.wait_until(lambda: not any(map(is_alive, old)))

    def await_lost_node(self, host):
        witness = self.hosts["b" if host == "a" else "a"]
        argv = [self.baton.program, "sandbox", "nodes", f"https://{witness.address}:8642", "--json"]

        def is_lost():
            time.sleep(0.5)
            nodes = json.loads(witness.run(*argv, "--tls-ca", self.authority.certificate))["nodes"]
            return any(node["name"].startswith(f"{host}-") and node["state"] == "lost" for node in nodes)

        self.baton.wait_until(is_lost)

    def finish(self):
        """From the login node, which is on none of the hosts."""
        self.take_a_step()
        roles = [part for part in self.running if not part.startswith(("node", "gateway"))]
        status = self.baton.json("preempt", self.baton.run)
        assert (status["state"], status["processes"]) == ("preempted", [])
        assert {part: self.running[part].wait(600) for part in roles} == dict.fromkeys(roles, 0)
        self.baton("resume", self.baton.run, "--detach", "--set", f"train.steps={status['step'] + 1}")
        for part in roles:
            self.start(part)
        assert {part: self.running[part].wait(600) for part in roles} == dict.fromkeys(roles, 0)
        for process in [*self.running.values(), *(host.holder for host in self.hosts.values())]:
            process.terminate()
            process.wait()
        self.hosts["head"].switch.holder.terminate()
        return counting.assert_finished_soundly(self.baton, self.seen)


@pytest.fixture
def job(baton, counting_model):
    yield Deployment(baton, counting_model)
    print(baton.logs())
    baton.environment.pop("BATON_API_KEY", None)


def assert_strangers_reach_nothing(job):
    stranger, trust = job.hosts["c"], job.authority.certificate
    (owner,) = job.baton.run.glob("cluster/private/*/owner")

    def sandboxes(address, key):
        metadata = {"authorization": f"Bearer {key}", "baton-owner": owner.read_text().strip()}
        return stranger.call(address, "SandboxNode/List", metadata, trust, epoch=1)

    gateway, node = f"{job.hosts['a'].address}:{GRPC_PORT}", f"{job.hosts['a'].address}:8651"
    code, size = sandboxes(gateway, "our-key")
    assert code == "OK" and size > 0
    assert sandboxes(gateway, "their-key") == ("OK", 0)
    assert {sandboxes(gateway, "wrong"), sandboxes(node, "their-key")} == {("UNAUTHENTICATED", 0)}

    coordinator = (job.baton.run / "coordinator").read_text().split("/")[2]
    ours = [job.baton.run / "cluster/private" / name for name in ["identity.key", "identity.pem"]]
    other = job.authority.issue("baton-run")
    for options, expected in [
        ({"trust": ours[1], "identity": ours}, "FAILED_PRECONDITION"),
        ({"trust": ours[1], "identity": [other.key, other.certificate]}, "UNAVAILABLE"),
        ({"trust": ours[1]}, "UNAVAILABLE"),
        ({}, "UNAVAILABLE"),
    ]:
        assert stranger.call(coordinator, "Coordinator/Heartbeat", name="baton-run", **options)[0] == expected


def test_a_job_survives_the_loss_of_each_part_and_a_partition(job):
    job.take_a_step()
    job.await_command_on("node c")
    assert_strangers_reach_nothing(job)
    for part in ["node c", "gateway a", "inference-0"]:
        job.lose(part)
        job.take_a_step()
        job.start(part)
    for part in ["trainer --rank 1", "coordinator"]:
        job.lose(part)
        job.start(part)
        job.take_a_step()
    job.observe()
    with job.hosts["c"].cut_off():
        job.await_new_worker("c")
        job.await_lost_node("c")
    rollouts = job.finish()
    assert any(rollout["sandbox_rebuilds"] for rollout in rollouts)


@pytest.mark.slow
@pytest.mark.parametrize("host", LAYOUT)
def test_a_job_survives_a_host_that_is_cut_off_and_one_that_vanishes(job, host):
    job.take_a_step()
    with job.hosts[host].cut_off():
        job.await_new_worker("c" if host == "head" else host)
        if host != "head":
            job.await_lost_node(host)
        if host == "a":
            job.take_a_step()
    job.take_a_step()
    with job.hosts[host].cut_off():
        job.lose(*LAYOUT[host])
    for part in LAYOUT[host]:
        job.start(part)
    job.finish()
