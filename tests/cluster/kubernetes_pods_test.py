"""Real jobs in real pods, whose image is made from this checkout.

$BATON_TEST_IMAGE may name an archive to use in its place, such as deploy/Dockerfile's, tagged localhost/baton:test.
"""

import contextlib
import json
import os
import secrets
import shutil

import pytest

from tests.certificates import Authority
from tests.cluster.kubernetes_cluster import DEPLOY, name_of, wait_until
from tests.cluster.kubernetes_node import IMAGE, NODE, ClusterWithNode
from tests.jobs import counting
from tests.sandbox.machines import Machine

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="a kubelet needs root")]
GPU = "nvidia.com/gpu"


@pytest.fixture(scope="module")
def node(programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    with contextlib.closing(ClusterWithNode(folder)) as cluster:
        cluster.start()
        cluster.import_pause_image()
        if archive := os.environ.get("BATON_TEST_IMAGE"):
            cluster.import_archive(archive)
        else:
            cluster.import_release()
        cluster.kubectl("create", f"--filename={DEPLOY}/priority-classes.yaml")
        cluster.set_status("node", NODE, {"capacity": {GPU: "1"}})  # For the scheduler to count. It has no device.
        yield cluster
    shutil.rmtree(folder / "containerd")


@pytest.fixture
def launch(node, baton):
    yield node.give_to(baton, IMAGE)
    print(node.kubectl("get", "pods,events").stdout, node.pod_logs())
    node.kubectl("delete", "jobs,deployments,statefulsets,pods", "--all", "--grace-period=1")


def wait_for_work(baton, follower):
    """Until one more step has been trained."""
    steps = len(baton.metrics())
    wait_until(lambda: follower.poll() is not None or len(baton.metrics()) > steps, seconds=600)
    assert follower.poll() is None


def await_replacement(node, baton, follower, pod):
    wait_until(lambda: name_of(pod) not in map(name_of, node.get("pods")))
    wait_until(lambda: all(role["running"] for role in baton.status()["roles"]))
    wait_for_work(baton, follower)


def finish(baton, node, earlier):
    """The jobs have no end of their own, so that none is over before it has been disturbed."""
    baton("preempt", baton.run)
    assert node.get("jobs") == []
    baton("resume", baton.run, *baton.overrides(f"train.steps={baton.status()['step'] + 2}"))
    counting.assert_finished_soundly(baton, earlier)
    wait_until(lambda: not node.pods("coordinator") + node.pods("trainer"))


def endless_job(baton, model, *settings):
    shutil.copytree(model, baton.folder / "model")
    return counting.training_job(baton, "model", "train.steps=100000", *settings, seconds=0.2)


def test_a_job_outlives_evictions_and_a_preemption(node, baton, launch, counting_model):
    baton.run = baton.folder / "a run of $(HOME)"
    settings = ["worker.placement=apart", "launcher.sandbox_nodes=1", "launcher.inference.devices=1"]
    follower = baton.start(*endless_job(baton, counting_model, *settings, "launcher.max_restarts=0"), *launch)
    wait_for_work(baton, follower)
    earlier = baton.export()

    for role in ["inference-0", "trainer", "sandbox-0", "coordinator"]:
        (pod,) = node.pods(role)
        node.evict(pod)
        await_replacement(node, baton, follower, pod)

    (pod,) = node.pods("inference-0")
    container = {"name": "other", "image": IMAGE, "command": ["true"], "resources": {"limits": {GPU: "1"}}}
    node.create("Pod", "other", spec={"containers": [container], "restartPolicy": "Never"})
    await_replacement(node, baton, follower, pod)
    assert not any(job["status"].get("failed") for job in node.get("jobs"))

    finish(baton, node, earlier)
    assert follower.wait() == 75


def test_a_coordinator_with_its_own_sandboxes_outlives_its_time_limit(node, baton, launch, counting_model):
    follower = baton.start(*endless_job(baton, counting_model, "launcher.coordinator.time='0:30'"), *launch)
    ended = ["--selector=baton/role=coordinator", "--field-selector=status.phase=Failed"]
    pod, *_ = wait_until(lambda: node.get("pods", *ended))
    assert pod["status"]["reason"] == "DeadlineExceeded"
    wait_for_work(baton, follower)
    finish(baton, node, baton.export())
    assert follower.wait() == 75


class OrdinaryUser(Machine):
    """Only root can enter the cluster's network, so this user starts there."""

    def __init__(self, programs, folder, node):
        super().__init__(programs, folder, None, "cluster")
        self.enter = node.enter
        self.shown.append(node.prefix)
        (folder / "kubeconfig").write_text(node.kubectl("config", "view", "--flatten").stdout)
        self.environment |= {"PATH": f"{node.prefix}/bin:/usr/bin", "KUBECONFIG": f"{folder}/kubeconfig"}

    def wrapped(self, *words):
        return [*self.enter, *super().wrapped(*words)]


def test_an_ordinary_user_trains_with_a_pod_for_each_rank(node, baton, launch, programs, counting_model):
    baton.folder.chmod(0o755)
    (baton.folder / "user").mkdir()
    with contextlib.closing(OrdinaryUser(programs, baton.folder / "user", node)) as user:
        job = [*endless_job(user, counting_model, "trainer.ranks=2", "worker.trust_rank_network=true"), *launch]
        node.kubectl("label", "namespace", node.namespace, "pod-security.kubernetes.io/warn=restricted")
        jobs = json.loads(user(*job, "--dry-run").stdout)
        assert node.kubectl("create", "--dry-run=server", "--filename=-", input=jobs).stderr.count("PodSecurity") == 1

        follower = user.start(*job)
        wait_for_work(user, follower)
        earlier = user.export()
        pod, _ = node.pods("trainer")
        node.evict(pod)
        await_replacement(node, user, follower, pod)
        finish(user, node, earlier)
        assert {path.lstat().st_uid for path in user.run.rglob("*")} == {user.folder.stat().st_uid}


def deploy_service(node, baton, authority):
    def add_secret(name, texts):
        node.create("Secret", name, stringData=texts)

    for name, hosts in [("node", ["baton-sandbox-nodes", "localhost"]), ("gateway", ["baton-sandbox"])]:
        identity = authority.issue(*hosts)
        files = {"tls.crt": identity.certificate, "tls.key": identity.key, "ca.crt": authority.certificate}
        add_secret(f"baton-{name}-tls", {key: path.read_text() for key, path in files.items()})
    node_key, api_key, project_key = (secrets.token_hex(16) for _ in range(3))
    projects = f'[projects.tests]\nkeys = ["{project_key}"]\n'
    add_secret("baton-sandbox-keys", {"node-key": node_key, "api-keys": api_key, "projects.toml": projects})
    add_secret("job-keys", {"BATON_API_KEY": project_key})

    overlay = baton.folder / "overlay"
    shutil.copytree(DEPLOY / "sandbox-service", overlay / "base")
    # There is no kube-proxy to serve a Service's own address.
    headless = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "baton-sandbox"},
        "spec": {"clusterIP": "None"},
    }
    image, tag = IMAGE.split(":")
    changes = {"patches": [{"patch": json.dumps(headless)}], "replicas": [{"name": "baton-sandbox-node", "count": 2}]}
    changes |= {"resources": ["base"], "images": [{"name": "registry.invalid/baton", "newName": image, "newTag": tag}]}
    (overlay / "kustomization.yaml").write_text(json.dumps(changes))
    node.kubectl("apply", f"--kustomize={overlay}")
    await_service(node)


def await_service(node):
    for name in ["statefulset/baton-sandbox-node", "deployment/baton-sandbox-gateway"]:
        node.kubectl("rollout", "status", name, "--timeout=280s")


def test_a_job_uses_the_sandbox_service_while_each_of_its_pods_is_replaced(node, baton, launch, counting_model):
    authority = Authority(baton.folder)
    deploy_service(node, baton, authority)
    service = ["sandbox.service=https://baton-sandbox:8642", f"sandbox.service_ca={authority.certificate}"]
    follower = baton.start(*endless_job(baton, counting_model, *service, "launcher.secret=job-keys"), *launch)
    wait_for_work(baton, follower)
    earlier = baton.export()
    node.kubectl("rollout", "restart", "statefulset/baton-sandbox-node", "deployment/baton-sandbox-gateway")
    await_service(node)
    wait_for_work(baton, follower)
    assert not [event for event in node.get("events") if event["reason"] == "FailedPreStopHook"]
    finish(baton, node, earlier)
    assert follower.wait() == 75


def test_a_pod_that_lacks_the_run_says_so(node, baton, launch):
    node.use_new_namespace(baton.fault_points)
    job = counting.scripted_job(baton, f"launcher.namespace={node.namespace}")
    errors = baton(*job[:4], *launch, *job[4:], status=1).stderr
    assert "the coordinator's role is gone" in errors and f"{baton.run} is not a run" in errors
