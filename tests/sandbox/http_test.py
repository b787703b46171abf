"""The service's HTTP side without an SDK: access, malformed input, limits and the wire formats."""

import contextlib
import gzip
import http.client
import ipaddress
import json
import os
import random
import resource
import signal
import socket
import struct

import pytest

from tests.sandbox.clients import KEY, call, wait_until
from tests.sandbox.service import Service

ODD_KEY = "a%41/b"


@pytest.fixture(scope="module")
def service(programs, tmp_path_factory):
    with Service(programs, tmp_path_factory.mktemp("http"), "--api-key", ODD_KEY, key=KEY) as service:
        yield service


def create(service, **fields):
    """Returns the headers that reach the new sandbox."""
    status, sandbox = call(service, "POST", "/sandboxes", fields)
    assert status == 201, sandbox
    return {"E2b-Sandbox-Id": sandbox["sandboxID"], "X-Access-Token": sandbox["envdAccessToken"]}


@pytest.fixture(scope="module")
def inside(service):
    return create(service)


def frame(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def open_stream(service, headers, method, message):
    connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=120)
    headers = headers | {"Content-Type": "application/connect+json", "Connection": "close"}
    connection.request("POST", f"/process.Process/{method}", frame(message), headers)
    return connection.getresponse()


def next_message(stream):
    flags, size = struct.unpack(">BI", stream.read(5))
    return flags, json.loads(stream.read(size))


def connect(service):
    return socket.create_connection(("127.0.0.1", service.port), timeout=120)


def exchange(service, request):
    with connect(service) as connection:
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def test_keys_guard_control_and_tokens_guard_sandboxes(service, inside):
    assert call(service, "GET", "/health", headers={}) == (200, {"grpc_port": service.grpc_port})
    own_path = f"/sandboxes/{inside['E2b-Sandbox-Id']}"
    for path in ("/metrics", "/v2/sandboxes", own_path):
        for key in (KEY, ODD_KEY):
            assert call(service, "GET", path, headers={"X-API-Key": key})[0] == 200
        for wrong in ("", KEY[:-1], KEY + "0", "aA/b", "é", inside["X-Access-Token"]):
            assert call(service, "GET", path, headers={"X-API-Key": wrong})[0] == 401
    assert call(service, "GET", "/health", headers=inside)[0] == 204
    for token in ("", KEY, create(service)["X-Access-Token"]):
        for path in ("/health", "/files?path=/etc/passwd"):
            assert call(service, "GET", path, headers=inside | {"X-Access-Token": token})[0] == 401
    assert call(service, "DELETE", own_path, headers=inside)[0] == 404
    assert call(service, "GET", "/health", headers=inside | {"E2b-Sandbox-Port": "80"})[0] == 501


def test_a_service_without_keys_refuses_web_pages_and_stops_with_calls_open(programs, tmp_path):
    with Service(programs, tmp_path, key=None) as service, contextlib.ExitStack() as stack:
        for host in ("127.0.0.1:1", "localhost", "[::1]:80"):
            assert call(service, "GET", "/metrics", headers={"Host": host})[0] == 200
        for headers in (
            {"Origin": "null"},
            {"Origin": service.url},
            {"Sec-Fetch-Site": "cross-site"},
            {"Host": "page.example"},
            {"Host": "127.0.0.1.page.example:80"},
        ):
            for path in ("/sandboxes", "/run_code"):
                assert call(service, "POST", path, {}, headers)[0] == 403
        assert call(service, "GET", "/sandboxes", headers={}) == (200, [])

        stack.enter_context(connect(service)).sendall(b"GET /hea")
        for argv in (["sleep", "1000"], ["yes"]):
            start = {"process": {"cmd": argv[0], "args": argv[1:]}}
            next_message(stack.enter_context(open_stream(service, create(service), "Start", start)))
        assert service.kill(signal.SIGTERM) == 0


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"templateID": "/"}, 400, "not the name or id of an image"),
        ({"templateID": "../.."}, 400, "not the name or id of an image"),
        ({"timeout": "1"}, 400, "timeout must be a number"),
        ({"timeout": 1e300}, 400, "timeout must be a number"),
        ({"metadata": {"a": 1}}, 400, "metadata.a must be a string"),
        ({"envVars": {"a b": ""}}, 400, "environment variable"),
        ({"network": {"denyOut": ["example.com"]}}, 400, "denyOut takes addresses"),
        ({"volumeMounts": [{}]}, 501, "volumeMounts is not supported"),
        ([], 400, "must be a JSON object"),
        (b'{"a": "\xff"}', 400, "invalid JSON"),
        pytest.param(b"[" * 100_000, 400, "nested", id="deep"),
        pytest.param(b" " * (5 << 20), 413, "larger than 1 MiB", id="large"),
    ],
)
def test_a_bad_creation_names_its_cause(service, body, status, cause):
    reply = call(service, "POST", "/v2/sandboxes", body)
    assert reply[0] == reply[1]["code"] == status and cause in reply[1]["message"]


def test_allow_out_overrides_deny_out(service, inside):
    def rules(**network):
        assert call(service, "PUT", f"/sandboxes/{inside['E2b-Sandbox-Id']}/network", network)[0] == 204
        applied = service.stub("SandboxNode").Update(sandbox={"id": inside["E2b-Sandbox-Id"]}).spec.network
        return list(applied.allow), list(applied.deny)

    assert rules() == rules(allowOut=["0.0.0.0/0"], denyOut=["0.0.0.0/0"]) == (["*"], [])
    assert rules(allow_internet_access=False) == rules(denyOut=["0.0.0.0/0"]) == ([], [])
    assert rules(allowOut=["*.example.com"], denyOut=["0.0.0.0/0"]) == (["*.example.com"], [])

    generator = random.Random(1)
    for base in ("192.0.2.0/24", "2001:db8::/120") * 10:
        space = ipaddress.ip_network(base)
        blocks = [block for bits in range(9) for block in generator.choices(list(space.subnets(bits)), k=2)]
        allowed, denied = generator.sample(blocks[2:], 3), generator.sample(blocks, 3)
        _, deny = rules(allowOut=list(map(str, allowed)), denyOut=list(map(str, denied)))
        assert set().union(*map(ipaddress.ip_network, deny)) == set().union(*denied) - set().union(*allowed)


def test_a_stream_has_keep_alives_and_an_end(service, inside):
    start = {"process": {"cmd": "cat"}, "tag": "mine"}
    with open_stream(service, inside | {"Keepalive-Ping-Interval": "1"}, "Start", start) as stream:
        assert next_message(stream)[1]["event"]["start"]["pid"] > 1
        assert next_message(stream) == (0, {"event": {"keepalive": {}}})
        kill = {"process": {"tag": "mine"}, "signal": "SIGNAL_SIGTERM"}
        assert call(service, "POST", "/process.Process/SendSignal", kill, inside) == (200, {})
        while "end" not in (event := next_message(stream)[1]["event"]):
            pass
        assert event["end"]["status"] == "signal: terminated"
        assert (next_message(stream), stream.read()) == ((2, {}), b"")


def test_streams_starve_nothing_and_free_their_threads(service, inside):
    def descriptors():
        return len(os.listdir(f"/proc/{service.process.pid}/fd"))

    processes = []
    for _ in range(25):
        with open_stream(service, inside, "Start", {"process": {"cmd": "cat"}}) as stream:
            processes.append({"process": next_message(stream)[1]["event"]["start"]})
    before = descriptors()
    with contextlib.ExitStack() as stack:
        for process in processes * 8:
            stream = stack.enter_context(open_stream(service, inside, "Connect", process))
            assert "event" in next_message(stream)[1]
        assert descriptors() >= before + 150
        assert call(service, "POST", "/filesystem.Filesystem/Stat", {"path": "/"}, inside)[0] == 200
    wait_until(lambda: descriptors() < before + 20)


def test_silent_connections_make_room(programs, tmp_path):
    with Service(programs, tmp_path, key=KEY) as service, contextlib.ExitStack() as stack:
        resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (100, 100))
        for _ in range(150):
            stack.enter_context(connect(service))
        assert call(service, "GET", "/health")[0] == 200


def test_uploads_are_the_same_however_they_are_cut(service, inside):
    generator = random.Random(2)
    for _ in range(10):
        content = b"".join(generator.choices([b"\r", b"\n", b"\r\n--", b"\r\n--edg", b"-", b"x"], k=300))
        form = b'--edge\r\nContent-Disposition: form-data; name="other"\r\n\r\nignored\r\n'
        form += b'--edge\r\ncontent-disposition: form-data; filename="a\\"b"; name=file\r\n\r\n%b\r\n--edge--' % content
        headers = inside | {"Content-Type": 'multipart/form-data; boundary="edge"'}
        if generator.random() < 0.5:
            form, headers = gzip.compress(form[:99]) + gzip.compress(form[99:]), headers | {"Content-Encoding": "gzip"}
        step = generator.randint(1, 9)
        pieces = (form[at : at + step] for at in range(0, len(form), step))
        assert call(service, "POST", "/files", pieces, headers)[0] == 200
        assert call(service, "GET", "/files?path=a%22b", headers=inside) == (200, content)


@pytest.mark.parametrize(
    ("path", "headers", "body", "cause"),
    [
        ("/files", {}, b"x", "needs a path"),
        ("/files?path=f", {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 99, mtime=0)[:-3], "cut short"),
        ("/files?path=f", {"Content-Encoding": "gzip"}, b"plain", "not valid gzip"),
        ("/files", {"Content-Type": "multipart/form-data"}, b"", "boundary"),
        ("/files", {"Content-Type": "multipart/form-data; boundary=b"}, b"--b\r\n\r\nx", "no last boundary"),
        ("/process.Process/Start", {"Content-Type": "application/connect+json"}, frame({})[:-1], "cut short"),
        ("/process.Process/Start", {"Content-Type": "application/connect+json"}, b"\0\xff\xff\xff\xff", "larger"),
        ("/process.Process/SendSignal", {}, {"process": {"pid": -1}}, "process.pid must be"),
        ("/process.Process/SendInput", {}, {"process": {"pid": 9}, "input": {"stdin": "!"}}, "must be base64"),
        ("/filesystem.Filesystem/Remove", {}, {}, "path must be"),
    ],
)
def test_a_bad_body_names_its_cause(service, inside, path, headers, body, cause):
    status, reply = call(service, "POST", path, body, inside | headers)
    assert status == 400 and cause in reply["message"]


def test_malformed_http_is_refused(service):
    head = b"POST /sandboxes HTTP/1.1\r\nX-API-Key: %b\r\n" % KEY.encode()
    for request in (
        b"\x16\x03\x01\r\n\r\n",
        b"GET /" + b"a" * 100_000 + b" HTTP/1.1\r\n\r\n",
        head + b"A: b\r\n" * 1000 + b"\r\n",
        head + b"Content-Length: many\r\n\r\n",
        head + b"Content-Length: 100\r\n\r\n{}",
        head + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
    ):
        assert exchange(service, request).startswith(b"HTTP/1.1 400 "), request[:100]
    assert exchange(service, b"GET /health HTTP/1.1\r\n\r\n" * 3).count(b"HTTP/1.1 200 ") == 3


def test_damaged_requests_get_replies(service, inside):
    generator = random.Random(3)
    headers = "".join(f"{name}: {value}\r\n" for name, value in (inside | {"Range": "bytes=0-1"}).items())
    requests = [
        f"POST {path} HTTP/1.1\r\n{headers}Content-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
        for path, kind, body in (
            ("/process.Process/Connect", "application/connect+json", frame({"process": {"tag": "absent"}})),
            ("/filesystem.Filesystem/Stat", "application/json", b'{"path": "~/a\\u0000"}'),
            ("/files?path=%2Ftmp%2Ff", "multipart/form-data; boundary=b", b"--b\r\nA: b\r\n\r\nx\r\n--b--"),
        )
    ]
    for _ in range(600):
        request = bytearray(generator.choice(requests))
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(request))
            request[at : at + generator.randint(0, 4)] = generator.choice([b"", b"%", b"\r\n", generator.randbytes(2)])
        reply = exchange(service, request)
        assert reply.startswith(b"HTTP/1.1 ") and not reply.startswith(b"HTTP/1.1 500"), request
    assert call(service, "GET", "/health", headers=inside)[0] == 204
