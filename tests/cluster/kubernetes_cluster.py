"""A real Kubernetes control plane on loopback: etcd, the API server, the scheduler and the controller manager."""

import contextlib
import json
import os
import secrets
import shlex
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
CONTROLLERS = ["job", "garbagecollector", "serviceaccount", "statefulset", "deployment", "replicaset", "disruption"]
CONTROLLERS += ["persistentvolume-binder", "endpointslice", "root-ca-cert-publisher"]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the cluster never got there"
        time.sleep(0.25)
    return result


class Cluster:
    """`enter` is a command that runs another in the cluster's own network, if it has one."""

    def __init__(self, folder, enter=()):
        self.prefix = Path(subprocess.check_output([ROOT / "tools/setup/kubernetes.sh"], text=True).strip())
        self.folder = folder
        self.enter = list(enter)
        self.kubeconfig = folder / "kubeconfig"
        self.namespace = "default"
        self.servers = []
        # All that a login node has of the cluster.
        self.client = folder / "client/kubectl"
        self.client.parent.mkdir()
        argv = [*enter, self.prefix / "bin/kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={folder}/cache"]
        self.client.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n')
        self.client.chmod(0o755)

    def start(self):
        etcd, peer, api = (f"127.0.0.1:{port}" for port in free_ports(3))
        token, key = secrets.token_hex(16), self.folder / "accounts.key"
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.openssl("ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", key)
        self._write_kubeconfig(api, token)
        self.serve(
            "etcd",
            f"--data-dir={self.folder}/etcd",
            f"--listen-client-urls=http://{etcd}",
            f"--advertise-client-urls=http://{etcd}",
            f"--listen-peer-urls=http://{peer}",
        )
        self.serve(
            "kube-apiserver",
            f"--etcd-servers=http://{etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={api.split(':')[1]}",
            f"--cert-dir={self.folder}/certificates",
            f"--token-auth-file={self.folder}/tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--allow-privileged",
        )
        wait_until(self._is_ready)
        common = [f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
        self.serve("kube-scheduler", *common)
        plugins = f"--flex-volume-plugin-dir={self.folder}/plugins"
        self.serve("kube-controller-manager", *common, f"--controllers={','.join(CONTROLLERS)}", plugins)

    def _write_kubeconfig(self, address, token):
        server = {"server": f"https://{address}", "certificate-authority": f"{self.folder}/certificates/apiserver.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    def _is_ready(self):
        for name, server in self.servers:
            assert server.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]
        return self.kubectl("get", "--raw=/readyz", check=False).returncode == 0

    def serve(self, name, *arguments, enter=None):
        argv = [*(enter or self.enter), self.prefix / "bin" / name, *arguments]
        environment = {"PATH": f"{self.prefix}/bin:{os.environ['PATH']}:/usr/sbin"}
        with (self.folder / f"{name}.log").open("w") as log:
            server = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
        self.servers.append((name, server))

    def close(self):
        for _, server in reversed(self.servers):
            server.kill()
            server.wait()

    def openssl(self, *arguments):
        subprocess.run([self.prefix / "bin/openssl", *arguments], check=True, capture_output=True)

    def kubectl(self, *arguments, input=None, check=True):
        argv = [self.client, f"--namespace={self.namespace}", *arguments]
        result = subprocess.run(argv, input=input and json.dumps(input), capture_output=True, text=True, timeout=300)
        assert not check or result.returncode == 0, result.stderr
        return result

    def create(self, kind, name, labels=None, **fields):
        metadata = {"name": name, "labels": labels or {}}
        self.kubectl("create", "--filename=-", input={"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields})

    def get(self, kind, *arguments):
        return json.loads(self.kubectl("get", kind, "--output=json", *arguments).stdout)["items"]

    def set_status(self, kind, name, status):
        self.kubectl("patch", kind, name, "--subresource=status", "--patch", json.dumps({"status": status}))

    def use_new_namespace(self, shared_folder):
        """It has the claim `shared`, for that folder."""
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.create("Namespace", self.namespace)
        both = {"accessModes": ["ReadWriteMany"], "storageClassName": self.namespace}
        size = {"storage": "1Gi"}
        volume = both | {"capacity": size, "hostPath": {"path": str(shared_folder)}}
        self.create("PersistentVolume", self.namespace, spec=volume)
        self.create("PersistentVolumeClaim", "shared", spec=both | {"resources": {"requests": size}})
        wait_until(lambda: self.get("serviceaccounts"))

    def pods(self, role=None):
        """Those that have not ended, and have not been told to."""
        pods = self.get("pods", *([f"--selector=baton/role={role}"] if role else []))
        pods = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        return [pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]

    def evict(self, pod):
        """As `kubectl drain` does."""
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{self.namespace}/pods/{name}/eviction"
        self.kubectl("create", f"--raw={path}", "--filename=-", input=eviction)

    def give_to(self, baton, image):
        """Gives the command this cluster and a new namespace. Returns the arguments that launch a job there."""
        self.use_new_namespace(baton.folder)
        baton.environment["PATH"] = f"{self.client.parent}:{os.environ['PATH']}"
        return launch_arguments(baton, f"launcher.namespace={self.namespace}", f"launcher.image={image}")


def launch_arguments(baton, *settings):
    volume = ["launcher.volume_claim=shared", f"launcher.mount_path={baton.folder}"]
    return ["--launcher", "kubernetes", *baton.overrides(*volume, *settings)]


def name_of(thing):
    return thing["metadata"]["name"]
