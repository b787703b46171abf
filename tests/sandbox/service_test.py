"""`baton sandbox serve`: keys, owners, quotas, restarts and metrics."""

import fcntl
import hashlib
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.certificates import Authority
from tests.sandbox.service import (
    ROOT,
    Service,
    Stub,
    dial,
    greeter,
    greeting,
    ids,
    owner_folders,
    processes_named,
    protocol,
    refusal,
    run,
    wait_until,
)

MIB = 1 << 20


@pytest.fixture(scope="module")
def service(programs, tmp_path_factory):
    with Service(programs, tmp_path_factory.mktemp("service")) as service:
        yield service


def get(service, path):
    request = urllib.request.Request(service.url + path, headers={"Authorization": f"Bearer {service.key}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
        return reply.read().decode()


def metrics(service):
    lines = [line.rsplit(" ", 1) for line in get(service, "/metrics").splitlines() if not line.startswith("#")]
    return {name: float(value) for name, value in lines}


def test_every_method_needs_the_key(service):
    # Some methods look at the request's form first.
    requests = {"Start": {"process": {"argv": [b"true"]}}, "Connect": {"pid": 2}, "Call": {"language": "bash"}}
    requests["Control"] = {"process": {"pid": 2}, "signal": 15}
    requests["Move"] = {"source": {"path": b"a"}, "destination": b"b"}
    requests["Remove"] = {"path": b"a"}
    for name in ["SandboxNode", "SandboxBlobs", "SandboxProcesses", "SandboxFiles", "FnCall"]:
        for stub in [Stub(service.channel, name), service.stub(name, owner="intruder", key=service.key[:-1])]:
            for method in stub.methods.values():
                call = getattr(stub, method.name)
                with pytest.raises(grpc.RpcError) as error:
                    reply = (
                        call(iter([protocol().WriteFileRequest(file={"path": b"a"})]))
                        if method.client_streaming
                        else call(**requests.get(method.name, {}))
                    )
                    list(reply)
                assert error.value.code() == grpc.StatusCode.UNAUTHENTICATED, method.full_name
    assert owner_folders(service) == []


def test_keys_come_from_flags_files_or_the_environment(programs, tmp_path):
    (tmp_path / "keys").write_text("# ours\r\nsecond\r\n\r\n third \r\n", encoding="utf-16")
    arguments = ["--api-key", "[a,b]", "--api-key-file", tmp_path / "keys"]
    environment = {"BATON_API_KEY": "inherited"}
    with Service(programs, tmp_path, *arguments, environment=environment) as service:
        for key in ["test-key", "[a,b]", "second", "third"]:
            assert ids(service.stub("SandboxNode", key=key)) == []
        for key in ["", "a", "# ours", "inherited"]:
            assert refusal(service.stub("SandboxNode", key=key).List).startswith("UNAUTHENTICATED")
    with Service(programs, tmp_path, key=None, environment=environment) as service:
        assert ids(service.stub("SandboxNode", key="inherited")) == []
        assert refusal(Stub(service.channel, "SandboxNode").List).startswith("UNAUTHENTICATED")
    with Service(programs, tmp_path, key=None) as service:
        assert ids(Stub(service.channel, "SandboxNode")) == []


def test_a_service_that_cannot_start_says_why(programs, service, tmp_path):
    def failure(*arguments, state=tmp_path / "state"):
        argv = [programs / "baton-service", "sandbox", "serve", "--state", state, *map(str, arguments)]
        result = subprocess.run(argv, capture_output=True, text=True, timeout=60, env=service.environment)
        return f"{result.returncode} {result.stderr}"

    (tmp_path / "keys").write_text("good\nnot good\n")
    (tmp_path / "none").write_text("# nothing\n")
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as holder:
        port = holder.getsockname()[1]
        taken = f"1 baton: cannot listen on 127.0.0.1:{port}: Address already in use\n"
        assert failure("--port", port) == taken
        assert failure("--port", 0, "--grpc-port", port) == taken
        # With the port taken, it could not listen even if these went unnoticed.
        assert failure("--port", port, "--host", "0.0.0.0").startswith("2 baton: anyone who reaches 0.0.0.0")
        assert "in the clear; give --tls-cert" in failure("--port", port, "--host", "0.0.0.0", "--api-key", "key")
        assert failure("--port", port, "--api-key", "").startswith("2 ")
        assert "keys:2: a key is" in failure("--port", port, "--api-key-file", tmp_path / "keys")
        assert "none holds no key" in failure("--port", port, "--api-key-file", tmp_path / "none")
    assert failure("--port", 65536).startswith("2 ")
    assert failure("--port", 0, state=service.state).startswith("1 baton: another service uses")


def test_a_client_cannot_name_a_folder_of_the_host(service, tmp_path):
    node = service.stub("SandboxNode")
    for spec in [{"image": str(tmp_path)}, {"layers": [str(tmp_path)]}, {"image": str(tmp_path), "backend": "fncall"}]:
        for refused in [
            refusal(node.Create, sandbox={"id": "folder"}, spec=spec),
            refusal(node.RunOnce, spec=spec, command={"script": b"true"}),
            refusal(service.stub("FnCall").Call, spec=spec, language="bash", code=b"true"),
        ]:
            assert refused.startswith("INVALID_ARGUMENT") and "takes no folder as an image" in refused


def test_a_client_cannot_override_what_the_service_denies(programs, tmp_path):
    with (
        greeter() as allowed,
        greeter() as denied,
        Service(programs, tmp_path, "--deny", f"127.0.0.1:{denied}") as service,
    ):
        node = service.stub("SandboxNode")
        network = {"allow": [f"127.0.0.1:{port}" for port in [allowed, denied]]}
        node.Create(sandbox={"id": "a"}, spec={"network": network})
        for change in [{}, {"network": network}]:
            assert [run(node, "a", greeting(port), **change).output for port in [allowed, denied]] == [b"hello\n", b""]


@pytest.mark.skipif(os.geteuid() != 0, reason="a network namespace needs root")
@pytest.mark.parametrize(("host", "output"), [("127.0.0.1", "hello"), ("0.0.0.0", "")])
def test_only_a_local_service_opens_its_hosts_loopback(programs, tmp_path, host, output):
    def in_new_network():
        os.unshare(os.CLONE_NEWNET)  # For this thread and its children.
        with socket.socket() as control:
            set_flags, up = 0x8914, 1
            fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))
        authority = Authority(tmp_path)
        with greeter() as port, Service(programs, tmp_path, "--host", host, authority=authority) as service:
            call = f"run({greeting(port)!r}, network=baton.Network(['127.0.0.1:{port}']))"
            client = f"baton.Client('127.0.0.1:{service.port}', '{service.key}', ca_file='{authority.certificate}')"
            code = f"import baton; print({client}.{call}.text)"
            return subprocess.check_output([sys.executable, "-c", code], cwd=ROOT / "python", text=True, timeout=120)

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(in_new_network).result().strip() == output


def test_owners_do_not_affect_each_other(service):
    first, second, shared = (service.stub("SandboxNode", owner) for owner in ["../first", "second", None])
    for number, node in enumerate([first, second, shared]):
        node.Create(sandbox={"id": "same"})
        run(node, "same", f"number={number}")
    assert first.Pause(all=True, epoch=5).paused == 1
    assert refusal(first.List, epoch=4).startswith("FAILED_PRECONDITION")
    first.Claim(epoch=6, shut_down=True)
    for call, fields in [
        (shared.Claim, {}),
        (shared.Pause, {"all": True}),
        (shared.List, {"epoch": 1}),
        (service.stub("SandboxFiles").Stat, {"sandbox": {"id": "same", "epoch": 1}, "path": b"/"}),
    ]:
        assert "would affect other clients" in refusal(call, **fields)
    for number, node in [(1, second), (2, shared)]:
        assert [sandbox.paused for sandbox in node.List().sandboxes] == [False]
        assert run(node, "same", "echo $number").output == b"%d\n" % number
    shared.Destroy(id="same")
    second.Claim(shut_down=True)
    wait_until(lambda: owner_folders(service) == [])


def test_an_owner_sees_only_its_own_blobs(service):
    blob = {"id": hashlib.sha256(b"secret").hexdigest(), "content": b"secret"}
    mine, theirs = service.stub("SandboxBlobs", "mine"), service.stub("SandboxBlobs", "theirs")
    assert refusal(mine.Put, id=blob["id"], content=b"other").startswith("DATA_LOSS")
    mine.Put(**blob)
    assert mine.Get(id=blob["id"]).content == b"secret"
    assert [len(stub.FindMissing(ids=[blob["id"]]).ids) for stub in [mine, theirs]] == [0, 1]
    assert refusal(theirs.Get, id=blob["id"]).startswith("DATA_LOSS")
    assert refusal(mine.Get, id="../../key").startswith("INVALID_ARGUMENT")
    reading = {"spec": {"files": [{"path": b"/file", "blob": blob["id"]}]}, "command": {"script": b"cat /file"}}
    assert service.stub("SandboxNode", "mine").RunOnce(**reading).output == b"secret"
    assert refusal(service.stub("SandboxNode", "theirs").RunOnce, **reading).startswith("DATA_LOSS")
    for owner in ["mine", "theirs"]:
        service.stub("SandboxNode", owner).Claim(shut_down=True)
    wait_until(lambda: owner_folders(service) == [] and not (service.state / "trash").exists())
    assert list(service.state.rglob(blob["id"])) == []


def test_owners_are_bounded_and_freed_when_empty_and_idle(programs, tmp_path):
    with Service(programs, tmp_path, "--max-owners", 2, "--owner-idle-seconds", 1) as service:
        busy, brief, late = (service.stub("SandboxNode", owner) for owner in ["busy", "brief", "late"])
        busy.Create(sandbox={"id": "a"})
        brief.Create(sandbox={"id": "a"})
        assert refusal(late.List).startswith("RESOURCE_EXHAUSTED")
        brief.Destroy(id="a")
        wait_until(lambda: len(owner_folders(service)) == 1)
        assert (ids(late), ids(busy)) == ([], ["a"])


def test_quotas_hold_for_calls_at_once_and_after_a_restart(programs, tmp_path):
    def create(id):
        try:
            return service.stub("SandboxNode", id).Create(sandbox={"id": id}) and id
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED

    with Service(programs, tmp_path, "--max-sandboxes", 3, "--max-memory", "256M") as service:
        large = {"sandbox": {"id": "large"}, "spec": {"limits": {"memory_bytes": 257 * MIB}}}
        assert "grants at most 256" in refusal(service.stub("SandboxNode").Create, **large)
        with ThreadPoolExecutor(8) as pool:
            first, _, _ = filter(None, pool.map(create, "abcdefgh"))
        service.kill()
        service.start()
        assert (create(first), create("i")) == (first, None)
        node = service.stub("SandboxNode", first)
        assert refusal(node.RunOnce, command={"script": b"true"}).startswith("RESOURCE_EXHAUSTED")
        limits = node.List().sandboxes[0].spec.limits
        assert (limits.memory_bytes, limits.disk_bytes) == (256 * MIB, 192 * MIB)
        node.Destroy(id=first)
        assert create("i") == "i"


def test_sandboxes_outlive_sigkill_and_end_at_sigterm(programs, tmp_path):
    marker = uuid.uuid4().hex
    with Service(programs, tmp_path) as service:
        for owner, epoch in [("job", 7), (None, 0)]:
            node = service.stub("SandboxNode", owner)
            node.Create(sandbox={"id": "a", "epoch": epoch})
            run(node, "a", f"kept={owner}; (exec -a {marker} sleep 600) &", epoch)
        service.kill()
        service.start()
        assert refusal(service.stub("SandboxNode", "job").List, epoch=6).startswith("FAILED_PRECONDITION")
        assert run(service.stub("SandboxNode", "job"), "a", "echo $kept", 7).output == b"job\n"
        assert run(service.stub("SandboxNode"), "a", "echo $kept").output == b"None\n"
        wait_until(lambda: len(processes_named(marker)) == 2)
        assert service.kill(signal.SIGTERM) == 0
        assert processes_named(marker) == []
        assert not (service.state / "owners").exists()


def test_a_failure_that_a_restart_may_have_caused_is_not_the_agents(programs, tmp_path):
    def execute(id, status):
        command = {"script": f"(exec -a {marker} sleep 100); (exit {status})".encode(), "record_changes": True}
        return service.stub("SandboxNode").Exec(sandbox={"id": id}, call_id="1", command=command)

    marker = uuid.uuid4().hex
    cases = {"cut-off": (["127.0.0.1:9"], 3), "passing": (["127.0.0.1:9"], 0), "offline": ([], 3)}
    with Service(programs, tmp_path) as service, ThreadPoolExecutor(len(cases)) as pool:
        for id, (rules, status) in cases.items():
            service.stub("SandboxNode").Create(sandbox={"id": id}, spec={"network": {"allow": rules}})
            pool.submit(execute, id, status)
        wait_until(lambda: len(processes_named(marker)) == len(cases))
        service.kill()
        service.start()
        for sleeper in processes_named(marker):
            sleeper.kill()
        assert refusal(execute, id="cut-off", status=3).startswith("NOT_FOUND: the command failed after a restart")
        assert (execute("passing", 0).exit_code, execute("offline", 3).exit_code) == (0, 3)


def test_health_and_metrics(programs, tmp_path):
    with Service(programs, tmp_path) as service:
        assert json.loads(get(service, "/health"))["grpc_port"] == service.grpc_port
        node = service.stub("SandboxNode", "job")
        for id in "abc":
            node.Create(sandbox={"id": id})
        node.Create(sandbox={"id": "d"}, spec={"idle_pause_seconds": 0.01})
        node.Pause(ids=["a"])
        refusal(node.Create, sandbox={"id": "not an id"})
        refusal(service.stub("SandboxNode", key="wrong").List)
        with dial(service.grpc) as channel, pytest.raises(grpc.RpcError):
            channel.unary_unary("/made.Up/Method")(b"", timeout=60)
        wait_until(lambda: metrics(service)['baton_sandboxes{state="idle"}'] == 1)
        found = metrics(service)
    expected = {
        'baton_sandboxes{state="running"}': 2,
        'baton_sandboxes{state="paused"}': 1,
        "baton_owners": 1,
        'baton_calls_total{code="OK",method="SandboxNode.Create"}': 4,
        'baton_calls_total{code="INVALID_ARGUMENT",method="SandboxNode.Create"}': 1,
        'baton_call_seconds_count{method="SandboxNode.Create"}': 5,
        'baton_refusals_total{reason="key"}': 1,
        'baton_refusals_total{reason="capacity"}': 0,
    }
    assert {name: found.get(name) for name in expected} == expected
    assert found["baton_memory_available_bytes"] > 0
    assert not any("made" in name for name in found)
