"""Keys and quotas of projects, on one service and through a gateway."""

import hashlib
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.sandbox.clients import call
from tests.sandbox.cluster import Cluster
from tests.sandbox.service import ids, refusal, run, wait_until

MIB = 1 << 20
PROJECTS = f"""version = 1
[projects.red]
keys = ["red-key"]
[projects.blue]
key_sha256 = ["{hashlib.sha256(b"blue-key").hexdigest()}"]
[projects.small]
keys = ["small-key"]
max_sandboxes = 3
max_memory = "256M"
"""


@pytest.fixture(scope="module", params=["service", "gateway"])
def service(request, programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("projects")
    (folder / "projects.toml").write_text(PROJECTS, encoding="utf-16", newline="\r\n")
    with Cluster(programs, folder) as cluster:
        if request.param == "service":
            yield cluster.node("a", "--projects", folder / "projects.toml", key="test-key")
        else:
            cluster.node("a")
            cluster.node("b")
            yield cluster.gateway("--projects", folder / "projects.toml")


def create(node, id, **spec):
    return node.Create(sandbox={"id": id}, spec=spec).id or id


def secret_in(service, key, image):
    """As a sandbox and FnCall both read it."""
    spec = {"image": image}
    output = service.stub("SandboxNode", key=key).RunOnce(spec=spec, command={"script": b"cat secret"}).output
    assert service.stub("FnCall", key=key).Call(spec=spec, language="bash", code=b"cat secret").run.output == output
    return output


def assert_unknown(service, key, image):
    for spec in [{"image": image}, {"layers": [image]}]:
        assert "unknown image" in refusal(service.stub("SandboxNode", key=key).Create, sandbox={"id": "a"}, spec=spec)
        assert "unknown image" in refusal(service.stub("FnCall", key=key).Call, spec=spec, language="bash")


def test_another_projects_key_reaches_nothing_over_grpc(service):
    red = service.stub("SandboxNode", "job", "red-key")
    id = create(red, "same")
    run(red, id, "echo red >secret")
    image = red.Snapshot(sandbox={"id": id}).image
    blob = {"id": hashlib.sha256(b"red").hexdigest(), "content": b"red"}
    service.stub("SandboxBlobs", "job", "red-key", node="a").Put(**blob)

    for key in ["blue-key", "test-key"]:
        other = service.stub("SandboxNode", "job", key)
        file = {"sandbox": {"id": id}, "path": b"secret"}
        for refused in [
            refusal(run, node=other, id=id, script="true"),
            refusal(other.Update, sandbox={"id": id}),
            refusal(other.Snapshot, sandbox={"id": id}),
            refusal(service.stub("SandboxFiles", "job", key).Stat, **file),
            refusal(service.stub("SandboxProcesses", "job", key).List, id=id),
        ]:
            assert refused.startswith("NOT_FOUND")
        assert (ids(other), other.Pause(all=True).paused) == ([], 0)
        other.Destroy(id=id)
        assert other.Claim(epoch=9, keep=[id]).alive == []
        assert_unknown(service, key, image)
        assert refusal(service.stub("SandboxBlobs", "job", key, node="a").Get, id=blob["id"]).startswith("DATA_LOSS")
        assert refusal(service.stub("SandboxNode", "job", key, project="red").List).startswith("PERMISSION_DENIED")

    assert secret_in(service, "red-key", image) == b"red\n"
    assert ids(red) == [id]
    red.Claim(shut_down=True)


@pytest.mark.slow
def test_each_project_has_its_own_names_for_snapshots(service):
    for project in ["red", "blue"]:
        node = service.stub("SandboxNode", "names", f"{project}-key")
        id = create(node, "a")
        run(node, id, f"printf {project} >secret")
        node.Snapshot(sandbox={"id": id}, name="mine")
        node.Claim(shut_down=True)
    assert [secret_in(service, key, "mine") for key in ["red-key", "blue-key"]] == [b"red", b"blue"]
    for key, image in [("test-key", "mine"), ("test-key", "projects/red/mine"), ("blue-key", "projects/red/mine")]:
        assert_unknown(service, key, image)


def test_the_operators_snapshot_replaces_a_shared_image_and_is_otherwise_private(programs, service, tmp_path):
    # Bash alone, since a named snapshot of the base image takes seconds.
    for path in ["/bin/bash", *re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/bash"], text=True))]:
        (tmp_path / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / path[1:])
    store = service.authority.certificate.parents[1] / "images"
    argv = [programs / "baton", "image", "import", tmp_path, "--name", "tools"]
    subprocess.run(argv, env=os.environ | {"BATON_IMAGE_STORE": str(store)}, check=True)
    node = service.stub("SandboxNode", "replacing")
    id = create(node, "a", image="tools")
    run(node, id, "printf new >secret")
    for name in ["tools", "private"]:
        node.Snapshot(sandbox={"id": id}, name=name)
    node.Claim(shut_down=True)
    for key in ["red-key", "test-key"]:
        read = {"spec": {"image": "tools"}, "command": {"script": b"echo $(<secret)"}}
        assert service.stub("SandboxNode", key=key).RunOnce(**read).output == b"new\n"
    assert_unknown(service, "red-key", "private")


def test_another_projects_key_reaches_nothing_over_http(service):
    def counts(key):
        lines = call(service, "GET", "/metrics", headers={"X-API-Key": key})[1].decode().splitlines()
        assert key == "test-key" or not any("baton_calls" in line for line in lines)
        return sum(float(line.split()[-1]) for line in lines if "_sandboxes" in line and line[0] != "#")

    red, blue = ({"X-API-Key": key} for key in ["red-key", "blue-key"])
    sandbox = call(service, "POST", "/sandboxes", {}, red)[1]
    path, token = f"/sandboxes/{sandbox['sandboxID']}", sandbox["envdAccessToken"]
    assert [len(call(service, "GET", "/sandboxes", headers=key)[1]) for key in [red, blue]] == [1, 0]
    for method, tail in [("GET", ""), ("DELETE", ""), ("POST", "/connect"), ("POST", "/fork"), ("POST", "/snapshots")]:
        assert call(service, method, path + tail, {}, blue)[0] == 404
    for offered, status in [(token, 204), (token.replace("red", "blue"), 401), (token.removeprefix("red."), 401)]:
        inside = {"E2b-Sandbox-Id": sandbox["sandboxID"], "X-Access-Token": offered}
        assert call(service, "GET", "/health", headers=inside)[0] == status
    wait_until(lambda: (counts("red-key"), counts("blue-key")) == (1, 0) and counts("test-key") >= 1)
    assert call(service, "DELETE", path, headers=red)[0] == 204


def test_a_quota_holds_over_all_owners_and_nodes(service):
    def attempt(owner):
        try:
            return owner, create(service.stub("SandboxNode", owner, "small-key"), "a")
        except grpc.RpcError as error:
            assert "the project small has all of the 3 sandboxes" in error.details()

    with ThreadPoolExecutor(6) as pool:
        (owner, id), _, _ = filter(None, pool.map(attempt, "abcdef"))
    node = service.stub("SandboxNode", owner, "small-key")
    assert create(node, "a") == id
    assert node.Update(sandbox={"id": id}).spec.limits.memory_bytes == 256 * MIB
    assert service.stub("SandboxNode", key="red-key").RunOnce(command={"script": b"true"}).exit_code == 0
    node.Destroy(id=id)
    large = {"limits": {"memory_bytes": 257 * MIB}}
    assert "the project small grants at most 256" in refusal(node.Create, sandbox={"id": "large"}, spec=large)
    wait_until(lambda: attempt("g"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("version = 2", "projects.toml:1: this Baton reads only version 1"),
        ("", "holds no key"),
        ('[projects.a]\nkey = ["secret"]', 'projects.toml:2: unknown setting "key"; did you mean "keys"?'),
        ("[projects.a]\nkeys = [secret]", "projects.toml:2: "),
        ('[projects.A]\nkeys = ["secret"]', "projects.toml:1: a project's name"),
        ('[projects.a]\nkeys = ["secret"]\n[projects.b]\nkeys = ["secret"]', ":4: this key is in the file twice"),
        ('[projects.a]\nkeys = ["secret"]\nmax_memory = 4', ":3: max_memory must be a size"),
        ('[projects.a]\nkeys = ["secret"]\nmax_sandboxes = 0', ":3: max_sandboxes must be"),
        ('[projects.a]\nkeys = ["flag"]', "a key of the project a is also given as an API key"),
    ],
)
def test_a_bad_file_is_refused_without_showing_a_key(programs, tmp_path, text, words):
    (tmp_path / "projects.toml").write_text(text)
    argv = [programs / "baton-service", "sandbox", "gateway", "--nodes-folder", tmp_path, "--port", "0"]
    argv += ["--api-key", "flag", "--projects", tmp_path / "projects.toml"]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2 and words in result.stderr and "secret" not in result.stderr.split(".toml")[-1]
