"""A real `baton-service proxy` for tests."""

import contextlib
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.sandbox.service import Stub, dial, wait_until


class Proxy:
    def __init__(self, programs, service, folder):
        self.service = service
        self.socket, self.state, self.blobs = folder / "socket", folder / "state", folder / "blobs"
        self.argv = [programs / "baton-service", "proxy", "--socket", self.socket, "--state", self.state]
        self.argv += ["--blobs", self.blobs]
        self.argv += ["--tls-ca", service.authority.certificate] if service.authority else []
        self.processes = []

    def spawn(self, *arguments, address=None, key=None):
        argv = [*self.argv, "--service", address or self.service.url, *map(str, arguments)]
        environment = os.environ | {"BATON_API_KEY": self.service.key if key is None else key}
        self.processes.append(subprocess.Popen(argv, env=environment, stderr=subprocess.PIPE, text=True))
        return self.processes[-1]

    def start(self, *arguments, **options):
        def listens():
            assert self.process.poll() is None, self.process.stderr.read()
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(str(self.socket)) == 0

        self.process = self.spawn(*arguments, **options)
        wait_until(listens)
        return Stub(dial(f"unix:{self.socket}"), "SandboxNode")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def blob_path(self, id):
        return self.blobs / id[:2] / id


@contextlib.contextmanager
def proxy_for(programs, service):
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        proxy = Proxy(programs, service, Path(folder))
        try:
            yield proxy
        finally:
            for process in proxy.processes:
                process.kill()
                process.communicate()
