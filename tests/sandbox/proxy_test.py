"""`baton-service proxy`, which stands in for a run's node."""

import hashlib
import os
import random
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sandbox.proxy import proxy_for
from tests.sandbox.service import Service, ids, owner_folders, processes_named, refusal, run, wait_until


@pytest.fixture
def service(programs, tmp_path):
    with Service(programs, tmp_path) as service:
        yield service


@pytest.fixture
def proxy(programs, service):
    with proxy_for(programs, service) as proxy:
        yield proxy


def test_it_behaves_as_a_node(proxy, service):
    node = proxy.start()
    assert proxy.socket.stat().st_mode & 0o077 == 0
    assert proxy.spawn().wait(60) == 0
    assert node.Claim(epoch=2).pid == proxy.process.pid
    node.Create(sandbox={"id": "a", "epoch": 2})
    run(node, "a", "kept=yes", 2)
    assert ids(service.stub("SandboxNode")) == []

    for address in [f"127.0.0.1:{service.port}", service.grpc]:
        proxy.kill()
        node = proxy.start(address=address)
        assert refusal(node.List, epoch=1).startswith("FAILED_PRECONDITION")
        assert run(node, "a", "echo $kept", 2).output == b"yes\n"
    assert node.Claim(epoch=3, keep=["a", "b"], shut_down=True).alive == ["a"]
    assert node.Pause(epoch=3, all=True).paused == 1
    node.Claim(epoch=3, shut_down=True)
    assert proxy.process.wait(60) == 0
    assert list(proxy.state.iterdir()) == []
    wait_until(lambda: owner_folders(service) == [])


def test_it_ends_when_idle_and_at_sigterm(proxy, service):
    proxy.start().Create(sandbox={"id": "a"})
    proxy.kill()
    node = proxy.start("--idle-seconds", 0)
    with pytest.raises(subprocess.TimeoutExpired):
        proxy.process.wait(0.5)
    node.Destroy(id="a")
    assert proxy.process.wait(60) == 0

    proxy.start().Create(sandbox={"id": "a"})
    proxy.process.terminate()
    assert proxy.process.wait(60) == 0
    wait_until(lambda: owner_folders(service) == [])


def test_blobs_travel_both_ways(proxy, service):
    node = proxy.start()
    node.Create(sandbox={"id": "a"})
    (change,) = run(node, "a", "head -c 5000000 /dev/urandom >big; touch -d @1 big", record_changes=True).changes
    assert hashlib.sha256(proxy.blob_path(change.blob).read_bytes()).hexdigest() == change.blob

    content = random.Random(1).randbytes(5_000_000)
    id = hashlib.sha256(content).hexdigest()
    files = [{"path": b"/given", "blob": id}]
    lost = refusal(node.RunOnce, spec={"files": files}, command={"script": b"true"})
    assert lost.startswith("DATA_LOSS") and str(proxy.blob_path(id)) in lost
    proxy.blob_path(id).parent.mkdir(exist_ok=True)
    proxy.blob_path(id).write_bytes(content)
    assert run(node, "a", "sha256sum </given", files=files).output.startswith(id.encode())

    (copy,) = service.state.rglob(id)
    copy.write_bytes(b"damaged")
    assert node.RunOnce(spec={"files": files}, command={"script": b"sha256sum </given"}).output.startswith(id.encode())


def test_a_command_runs_once_across_an_outage(proxy, service):
    node = proxy.start("--wait-seconds", 0)
    node.Create(sandbox={"id": "a"})
    marker = os.urandom(8).hex()
    script = f"echo x >>count; (exec -a {marker} sleep 600); wc -l <count"
    call = {"sandbox": {"id": "a"}, "call_id": "1", "command": {"script": script.encode(), "timeout_seconds": 600}}
    with ThreadPoolExecutor() as pool:
        interrupted = pool.submit(refusal, node.Exec, **call)
        (sleeper,) = wait_until(lambda: processes_named(marker))
        service.kill()
        assert interrupted.result().startswith("UNAVAILABLE")
    outage = refusal(node.List)
    assert outage.startswith("UNAVAILABLE") and f"the sandbox service at {service.url}" in outage
    sleeper.terminate()
    service.start()
    wait_until(lambda: processes_named(marker) == [])
    assert node.Exec(**call).output.endswith(b"1\n")


def test_a_proxy_that_cannot_start_says_why(proxy, service):
    def failure(**options):
        process = proxy.spawn("--wait-seconds", 0, **options)
        return f"{process.wait(60)} {process.stderr.read()}"

    assert failure(key="wrong").endswith("does not accept the key in $BATON_API_KEY\n")
    assert failure(key="") == f"2 baton: the sandbox service at {service.url} needs a key in $BATON_API_KEY\n"
    assert "in the clear" in failure(address="http://service.invalid:8642")
    assert "must be those of gateways" in failure(address=f"{service.url},{service.url}")
    for address in ["127.0.0.1", "127.0.0.1:0", f"{service.url}/path", f"ftp://127.0.0.1:{service.port}"]:
        assert "is not the address of a sandbox service" in failure(address=address)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert failure(address=address).startswith(f"1 baton: cannot reach the sandbox service at {address}")
    assert not proxy.socket.exists()
