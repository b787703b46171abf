"""Real sandbox nodes and gateways on loopback, with TLS."""

import contextlib
import json
import os
import signal
import subprocess

from tests.certificates import Authority
from tests.sandbox.service import Service, wait_until

NODE_KEY = "node-key"


class Gateway(Service):
    def command(self):
        return ["gateway"]

    def close(self):
        if self.process.poll() is None:
            assert self.kill(signal.SIGTERM) == 0

    def nodes(self, key=None):
        return {node.name or node.address: node for node in self.stub("Gateway", key=key).ListNodes().nodes}

    def await_state(self, name, state):
        wait_until(lambda: name in (nodes := self.nodes()) and nodes[name].state == state)


class Cluster(contextlib.ExitStack):
    """Its nodes share an image store, and announce themselves in a folder that its gateways read."""

    def __init__(self, programs, folder):
        super().__init__()
        self.programs, self.folder = programs, folder
        folder.mkdir(exist_ok=True)
        self.authority = Authority(folder)
        self.trust = ["--tls-ca", self.authority.certificate]
        self.announcements = folder / "nodes"
        self.announcements.mkdir()
        self.key_file = folder / "node-key"
        self.key_file.write_text(NODE_KEY)
        self.nodes = {}

    def node(self, name, *arguments, announce=True, images="images", **options):
        flags = ["--name", name, "--gateway-key-file", self.key_file, *arguments]
        flags += ["--announce", self.announcements] if announce else []
        options = {"key": None, "environment": {"BATON_IMAGE_STORE": str(self.folder / images)}} | options
        node = Service(self.programs, self.folder / name, *flags, authority=self.authority, **options)
        node.key = node.key or NODE_KEY
        self.nodes[name] = self.enter_context(node)
        return node

    def gateway(self, *arguments, seconds=600, key="test-key"):
        """Unless a test waits for a loss, `seconds` is so long that a busy machine causes none."""
        flags = ["--nodes-folder", self.announcements, "--node-key-file", self.key_file, "--node-seconds", seconds]
        flags += [*self.trust, *arguments]
        return self.enter_context(Gateway(self.programs, self.folder, *flags, key=key, authority=self.authority))

    def command(self, *arguments, key=NODE_KEY):
        """Starts `baton sandbox ...`."""
        argv = [self.programs / "baton", "sandbox", *map(str, arguments), *self.trust]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(argv, env=os.environ | {"BATON_API_KEY": key}, **pipes)

    def json(self, *arguments, **options):
        output, errors = self.command(*arguments, "--json", **options).communicate(timeout=120)
        assert output, errors
        return json.loads(output)


def node_of(id):
    return id.split("~")[0]


@contextlib.contextmanager
def frozen(service):
    """To its peers this is a partition: connections stay open, and nothing answers. Its sandboxes run on."""
    service.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        service.process.send_signal(signal.SIGCONT)
