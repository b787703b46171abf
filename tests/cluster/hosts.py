"""Hosts on one switch: namespaces with a name and an address each, which share this machine's files."""

import contextlib
import json
import os
import subprocess
import sys

from tests.jobs.process_tree import read, state_and_parent

# Makes a call whose request holds only an epoch, in field 1, and prints its status and the size of its reply.
CALL = """
import json, pathlib, sys, grpc
address, method, metadata, files, name, epoch = json.loads(sys.argv[1])
options = [("grpc.enable_http_proxy", 0)] + [("grpc.ssl_target_name_override", name)] * bool(name)
credentials = files and grpc.ssl_channel_credentials(*(pathlib.Path(file).read_bytes() for file in files))
channel = grpc.secure_channel(address, credentials, options) if files else grpc.insecure_channel(address, options)
try:
    call = channel.unary_unary(f"/baton.proto.{method}")
    print("OK", len(call(bytes([8, epoch]), timeout=60, metadata=list(metadata.items()))))
except grpc.RpcError as error:
    print(error.code().name, 0)
"""


class Namespace:
    def __init__(self, baton):
        self.baton = baton
        self.holder = self._spawn(["unshare", "--net", "--uts", "sleep", "infinity"])
        while read(self.holder.pid, "comm") != "sleep\n":
            assert self.holder.poll() is None
        assert os.readlink(f"/proc/{self.holder.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        self.run("ip", "link", "set", "lo", "up")

    def _spawn(self, argv, **options):
        process = subprocess.Popen(list(map(str, argv)), text=True, **self.baton.options, **options)
        self.baton.started.append(process)
        self.baton.tree.waited_elsewhere.add(process.pid)
        return process

    def start(self, *argv, **options):
        return self._spawn(["nsenter", "--target", self.holder.pid, "--net", "--uts", *argv], **options)

    def run(self, *argv):
        process = self.start(*argv, stdout=subprocess.PIPE)
        output, _ = process.communicate()
        assert process.returncode == 0
        return output


class Host(Namespace):
    def __init__(self, switch, name, address):
        super().__init__(switch.baton)
        self.switch, self.name, self.address = switch, name, address
        self.run("sh", "-c", f"echo {name} > /proc/sys/kernel/hostname")
        switch.run("ip", "link", "add", f"to-{name}", "type", "veth", "peer", "eth0", "netns", self.holder.pid)
        switch.run("ip", "link", "set", f"to-{name}", "master", "switch", "up")
        self.run("ip", "address", "add", f"{address}/24", "dev", "eth0")
        self.run("ip", "link", "set", "eth0", "up")

    @contextlib.contextmanager
    def cut_off(self):
        """Its packets are dropped without a word."""
        self.switch.run("ip", "link", "set", f"to-{self.name}", "nomaster")
        yield
        self.switch.run("ip", "link", "set", f"to-{self.name}", "master", "switch")

    def call(self, address, method, metadata=(), trust=None, identity=(), name=None, epoch=0):
        """`identity` is the client's key and certificate. With no `trust` there is no TLS."""
        files = [str(file) for file in [trust, *identity] if file]
        arguments = json.dumps([address, method, dict(metadata), files, name, epoch])
        code, size = self.run(sys.executable, "-c", CALL, arguments).split()
        return code, int(size)


def make_hosts(baton, *names):
    switch = Namespace(baton)
    switch.run("ip", "link", "add", "switch", "up", "type", "bridge")
    return {name: Host(switch, name, f"192.0.2.{number}") for number, name in enumerate(names, 1)}


def with_descendants(baton, pid):
    parents = {other: state_and_parent(other)[1] for other in baton.tree.alive()}
    found = [pid]
    for ancestor in found:
        found += [other for other, parent in parents.items() if parent == ancestor]
    return found
