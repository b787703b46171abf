"""A real kubelet, with containerd, runc, CoreDNS and a bridge for its pods. It needs root.

The cluster gets a network, mounts and process ids of its own, so that it changes nothing on the machine.
"""

import hashlib
import json
import subprocess

from tests.cluster.kubernetes_cluster import ROOT, Cluster, wait_until
from tests.sandbox.machines import setup_paths

IMAGE = "localhost/baton:test"
PAUSE_IMAGE = "localhost/pause:test"
NODE = "node"
NODE_ADDRESS = "10.88.0.1"

# The kubelet would change these settings for the whole machine, so it is shown files in their place.
PREPARE_NAMESPACES = """
ip link set lo up
for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} kernel/keys/root_max{keys,bytes}; do
  cat /proc/sys/$setting >/run/${setting##*/}
  mount --bind /run/${setting##*/} /proc/sys/$setting
done
mount --make-rshared /
echo ready
while :; do sleep infinity & wait; done
"""

# Without `disable_cgroup`, pods would leave the cgroups of whoever runs the test.
CONTAINERD = """
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{bin_dir = "{prefix}/lib/cni", conf_dir = "{folder}/cni"}}
"""

BRIDGE = {"type": "bridge", "isGateway": True, "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "enableServer": False,
    "healthzPort": 0,
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "clusterDNS": [NODE_ADDRESS],
    "clusterDomain": "cluster.local",
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
}


class ClusterWithNode(Cluster):
    def __init__(self, folder):
        namespaces = ["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self.holder = subprocess.Popen(
            ["unshare", *namespaces, "bash", "-ec", PREPARE_NAMESPACES], stdout=subprocess.PIPE
        )
        assert self.holder.stdout.readline() == b"ready\n"
        own = f"/proc/{self.holder.pid}/ns"
        super().__init__(folder, ["nsenter", f"--net={own}/net"])
        self.on_node = [*self.enter, f"--mount={own}/mnt", f"--pid={own}/pid_for_children"]

    def start(self):
        super().start()
        (self.folder / "cni").mkdir()
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [BRIDGE]}
        (self.folder / "cni/pods.conflist").write_text(json.dumps(network))
        settings = CONTAINERD.format(folder=self.folder, prefix=self.prefix, pause=PAUSE_IMAGE)
        (self.folder / "containerd.toml").write_text(settings)
        self.serve("containerd", f"--config={self.folder}/containerd.toml", enter=self.on_node)
        wait_until(lambda: self._run_on_node("ctr", "version", check=False).returncode == 0)
        (self.folder / "pod-logs").mkdir()
        (self.folder / "kubelet.json").write_text(json.dumps(KUBELET | {"podLogsDir": f"{self.folder}/pod-logs"}))
        self.serve(
            "kubelet",
            f"--config={self.folder}/kubelet.json",
            f"--kubeconfig={self.kubeconfig}",
            f"--root-dir={self.folder}/kubelet",
            f"--volume-plugin-dir={self.folder}/plugins",
            f"--hostname-override={NODE}",
            f"--node-ip={NODE_ADDRESS}",
            enter=self.on_node,
        )
        (self.folder / "Corefile").write_text(
            f". {{\nkubernetes cluster.local {{\nkubeconfig {self.kubeconfig} test\n}}\n}}\n"
        )
        self.serve("coredns", f"-conf={self.folder}/Corefile")
        wait_until(lambda: self.get("nodes"))
        self.kubectl("wait", "--for=condition=Ready", f"node/{NODE}", "--timeout=180s")
        self.kubectl("taint", "node", NODE, "node.kubernetes.io/not-ready-")

    def _run_on_node(self, program, *arguments, check=True):
        argv = [*self.on_node, self.prefix / "bin" / program, *arguments]
        result = subprocess.run(argv, capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stderr
        return result

    def import_archive(self, archive):
        self._run_on_node("ctr", "--namespace=k8s.io", "images", "import", archive)

    def import_folders(self, name, folders, command):
        """Makes an image with a layer for each folder."""
        work = self.folder / "image"
        work.mkdir()
        layers, digests = [f"{number}.tar" for number in range(len(folders))], []
        for layer, folder in zip(layers, folders, strict=True):
            subprocess.run(["tar", "-cf", work / layer, "--owner=0", "--group=0", "-C", folder, "."], check=True)
            with (work / layer).open("rb") as file:
                digests.append(f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}")
        config = {"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": digests}}
        config["config"] = {"Entrypoint": command, "Env": ["PATH=/usr/local/bin:/usr/bin"]}
        (work / "config.json").write_text(json.dumps(config))
        (work / "manifest.json").write_text(
            json.dumps([{"Config": "config.json", "RepoTags": [name], "Layers": layers}])
        )
        archive = self.folder / "image.tar"
        subprocess.run(["tar", "-cf", archive, "--remove-files", "-C", work, "."], check=True)
        self.import_archive(archive)
        archive.unlink()

    def import_pause_image(self):
        self.import_folders(
            PAUSE_IMAGE, setup_paths("BATON_BASE_IMAGE"), ["bash", "-c", "while :; do sleep infinity & wait; done"]
        )

    def import_release(self):
        """What deploy/Dockerfile makes, but on the default sandbox image, which needs no registry."""
        root = self.folder / "release"
        subprocess.run([ROOT / "tools/install", root / "usr/local"], check=True, stdout=subprocess.DEVNULL)
        self.import_folders(IMAGE, [*setup_paths("BATON_BASE_IMAGE"), root], ["baton"])

    def pod_logs(self):
        logs = sorted(self.folder.glob(f"pod-logs/{self.namespace}_*/*/*.log"))
        return "".join(f"{log.parent.parent.name}:\n{log.read_text()}" for log in logs)

    def close(self):
        super().close()
        # Containers that were only killed would leave their cgroups behind.
        runc = ["runc", "--root=/run/containerd/runc/k8s.io"]
        for container in self._run_on_node(*runc, "list", "--quiet", check=False).stdout.split():
            self._run_on_node(*runc, "delete", "--force", container, check=False)
        self.holder.kill()
        self.holder.communicate()
