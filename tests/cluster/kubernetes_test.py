"""The Kubernetes launcher and deploy/, against a real API server, scheduler and controller manager.

No pod runs here: the tests report pods' states as a kubelet would. kubernetes_pods_test.py runs them.
"""

import contextlib
import json
import os

import pytest

from tests.cluster.kubernetes_cluster import DEPLOY, Cluster, launch_arguments, name_of, wait_until
from tests.jobs import counting
from tests.jobs.command import EXAMPLES

IMAGE = "registry.invalid/baton:1"
GPU = "nvidia.com/gpu"


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("kubernetes"))) as cluster:
        cluster.start()
        cluster.kubectl("create", f"--filename={DEPLOY}/priority-classes.yaml")
        add_node(cluster, "durable", gpus=0)
        yield cluster


def add_node(cluster, name, gpus, taints=()):
    room = {"cpu": "64", "memory": "256Gi", "pods": "100", GPU: str(gpus)}
    cluster.create("Node", name, labels={"example.com/pool": name}, status={"capacity": room, "allocatable": room})
    cluster.kubectl("patch", "node", name, "--patch", json.dumps({"spec": {"taints": list(taints)}}))


@pytest.fixture
def launch(control_plane, baton):
    return [*control_plane.give_to(baton, IMAGE), "--detach"]


def training_job(baton, *settings):
    return counting.training_job(baton, EXAMPLES / "quickstart/model", "model.init=random", *settings)


def placed_pods(cluster, count, role=None):
    def placed():
        pods = [pod for pod in cluster.pods(role) if "nodeName" in pod["spec"]]
        return len(pods) == count and pods

    return wait_until(placed)


def report_exit(cluster, pod, code):
    container = {"name": "baton", "image": IMAGE, "state": {"terminated": {"exitCode": code}}}
    cluster.set_status(
        "pod", name_of(pod), {"phase": "Failed" if code else "Succeeded", "containerStatuses": [container]}
    )


def roles(baton):
    return {role["name"]: role for role in baton.status()["roles"]}


def role_of(thing):
    return thing["metadata"]["labels"]["baton/role"]


def test_roles_are_placed_and_replaced_unless_they_end_or_fail(control_plane, baton, launch):
    cluster = control_plane
    add_node(cluster, "spot", gpus=8, taints=[{"key": "spot", "value": "yes", "effect": "NoSchedule"}])
    on_spot = "node_selector=['example.com/pool=spot'], devices=1"
    settings = ["launcher.sandbox_nodes=2", "launcher.secret=keys", "worker.count=6", "trainer.ranks=2"]
    settings += ["worker.trust_rank_network=true", "launcher.max_restarts=0"]
    settings += [f"launcher.inference={{{on_spot}, tolerations=['spot=yes:NoSchedule']}}"]
    settings += [f"launcher.trainer={{{on_spot}, tolerations=['spot'], cpus=4, memory_mb=1000, time='4:00:00'}}"]
    baton(*training_job(baton, *settings), *launch)
    first = placed_pods(cluster, 11)
    for pod in first:
        is_worker = role_of(pod).startswith(("inference", "trainer"))
        assert (pod["spec"]["nodeName"], pod["spec"]["priority"]) == (("spot", -5) if is_worker else ("durable", 1000))
        cluster.set_status("pod", name_of(pod), {"phase": "Running"})
    assert [role["running"] for role in roles(baton).values()] == [True] * 10

    pods = {role_of(pod): pod for pod in first}
    cluster.evict(pods["inference-0"])
    assert "a pod is leaving" in roles(baton)["inference-0"]["detail"]
    # With no restarts allowed, an exit that counts ends its Job. The evicted one's would count, but for the eviction.
    exits = {"inference-0": 139, "inference-1": 75, "inference-2": 137, "trainer": 75, "coordinator": 75}
    last_exits = {"inference-3": 0, "inference-4": 1, "inference-5": 139}
    for role, code in (exits | last_exits).items():
        report_exit(cluster, pods[role], code)
    wait_until(lambda: {name for name, role in roles(baton).items() if "is gone" in role["detail"]} == set(last_exits))
    assert not roles(baton)["trainer"]["running"]

    later = [pod for pod in placed_pods(cluster, 8) if name_of(pod) not in map(name_of, first)]
    assert sorted(map(role_of, later)) == sorted(exits)
    index = "batch.kubernetes.io/job-completion-index"
    (rank,) = [pod["metadata"]["labels"][index] for pod in later if role_of(pod) == "trainer"]
    assert rank == pods["trainer"]["metadata"]["labels"][index]
    failed = {"inference-4", "inference-5"}
    wait_until(lambda: {role_of(job) for job in cluster.get("jobs") if job["status"].get("failed")} == failed)


def test_an_ordinary_pod_preempts_a_worker(control_plane, baton, launch):
    cluster = control_plane
    add_node(cluster, "small", gpus=2, taints=[{"key": "small", "effect": "NoSchedule"}])
    one_device = "{devices=1, tolerations=['small']}"
    baton(*training_job(baton, f"launcher.coordinator={one_device}", f"launcher.trainer={one_device}"), *launch)
    placed_pods(cluster, 2)
    container = {"name": "other", "image": IMAGE, "resources": {"limits": {GPU: "1"}}}
    cluster.create("Pod", "other", spec={"containers": [container], "tolerations": [{"key": "small"}]})
    (victim,) = wait_until(lambda: [pod for pod in cluster.get("pods") if "deletionTimestamp" in pod["metadata"]])
    assert role_of(victim) == "trainer" and victim["metadata"]["deletionGracePeriodSeconds"] == 50
    assert {"DisruptionTarget": "PreemptionByScheduler"}.items() <= {
        condition["type"]: condition.get("reason") for condition in victim["status"]["conditions"]
    }.items()


def test_status_says_why_roles_wait_and_resume_follows_preempt_at_once(control_plane, baton, launch):
    cluster = control_plane
    settings = ["worker.placement=apart", "launcher.trainer.priority_class=absent", "launcher.inference.cpus=100"]
    baton(*training_job(baton, *settings), *launch)
    wait_until(lambda: "no PriorityClass with name absent" in roles(baton)["trainer"]["detail"])
    wait_until(lambda: "Insufficient cpu" in roles(baton)["inference-0"]["detail"])
    (leaving,) = placed_pods(cluster, 1, "coordinator")
    cluster.set_status("pod", name_of(leaving), {"phase": "Running"})

    baton("preempt", baton.run)
    baton("resume", baton.run, "--detach", *baton.overrides("launcher.trainer.priority_class=baton-durable"))
    placed_pods(cluster, 1, "trainer")
    assert name_of(leaving) in map(name_of, cluster.get("pods")) and not roles(baton)["coordinator"]["running"]
    baton("stop", baton.run)
    assert cluster.get("jobs") == []


def test_a_refusal_is_reported(baton, launch):
    job = training_job(baton, "worker.placement=apart")
    errors = baton(*job, *launch, *baton.overrides("launcher.namespace=absent"), status=1).stderr
    assert 'namespaces "absent" not found' in errors
    baton.environment["PATH"] = str(baton.folder)
    assert "needs kubectl" in baton("resume", baton.run, status=1).stderr


def test_the_sandbox_service_is_accepted_and_placed(control_plane, tmp_path):
    cluster = control_plane
    cluster.use_new_namespace(tmp_path)
    applied = cluster.kubectl("apply", "--warnings-as-errors", f"--kustomize={DEPLOY}/sandbox-service")
    assert applied.stderr == ""
    pods = placed_pods(cluster, 5)
    assert {pod["spec"]["priorityClassName"] for pod in pods} == {"baton-durable"}
    for service in cluster.get("services"):
        chosen = [pod for pod in pods if service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()]
        ports = {port["name"] for pod in chosen for port in pod["spec"]["containers"][0]["ports"]}
        assert len(chosen) == (3 if service["spec"]["clusterIP"] == "None" else 2)
        assert {port["targetPort"] for port in service["spec"]["ports"]} == ports


def dry_run(baton, *settings, status=0):
    launch = launch_arguments(baton, f"launcher.image={IMAGE}", *settings)
    return baton(*training_job(baton), *launch, "--dry-run", status=status)


def pod_specs(baton, *settings):
    jobs = json.loads(dry_run(baton, *settings).stdout)["items"]
    return {role_of(job): job["spec"]["template"]["spec"] for job in jobs}


def test_a_dry_run_shows_each_setting(baton):
    baton.run = baton.folder / 'a "run" of $(HOME)'
    trainer = "{devices=2, cpus=8, memory_mb=4096, time='1-00:30', priority_class='low', partition='for-slurm'}"
    specs = pod_specs(baton, f"launcher.trainer={trainer}", "launcher.secret=keys", "worker.grace_seconds=4.5")
    assert not baton.run.exists()
    pod = specs["trainer"]
    (container,) = pod["containers"]
    assert (pod["activeDeadlineSeconds"], pod["terminationGracePeriodSeconds"]) == (88200, 35)
    assert pod["priorityClassName"] == "low" and "activeDeadlineSeconds" not in specs["coordinator"]
    assert container["command"] == ["baton", "role", f'{baton.folder}/a "run" of $$(HOME)', "trainer"]
    limits = {"memory": "4096Mi", GPU: "2"}
    assert container["resources"] == {"requests": limits | {"cpu": "8"}, "limits": limits}
    assert container["envFrom"] == [{"secretRef": {"name": "keys"}}]
    assert {"name": "BATON_IMAGE_STORE", "value": str(baton.images)} in container["env"]
    assert container["securityContext"]["runAsUser"] == os.geteuid()


@pytest.mark.parametrize(
    ("setting", "privileged"),
    [
        ("launcher.sandbox_nodes=0", {"coordinator"}),
        ("launcher.sandbox_nodes=2", {"sandbox-0", "sandbox-1"}),
        ("sandbox.service=http://127.0.0.1:1", set()),
    ],
)
def test_only_roles_that_run_sandboxes_are_privileged(baton, setting, privileged):
    rights = {role: pod["containers"][0]["securityContext"] for role, pod in pod_specs(baton, setting).items()}
    assert {role for role in rights if rights[role].get("privileged")} == privileged


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("image", "''"),
        ("image", "'two words'"),
        ("namespace", "'--all-namespaces'"),
        ("namespace", "a.b"),
        ("volume_claim", "''"),
        ("volume_claim", "Shared"),
        ("mount_path", "/elsewhere"),
        ("mount_path", "/"),
        ("secret", "a_b"),
        ("trainer.time", "'4h'"),
        ("trainer.priority_class", "'very low'"),
        ("trainer.node_selector", "['spot']"),
        ("trainer.node_selector", "['a=b', 'a=c']"),
        ("coordinator.tolerations", "['a=b:Never']"),
        ("coordinator.tolerations", "['']"),
    ],
)
def test_an_unusable_setting_is_refused_by_its_key(baton, key, value):
    assert f"launcher.{key}" in dry_run(baton, f"launcher.{key}={value}", status=2).stderr
