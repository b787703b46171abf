"""`baton sandbox run --allow`, as each kind of user, in a network namespace that has no way out."""

import json
import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest

from tests.sandbox import network_world
from tests.sandbox.cli_test import program  # noqa: F401
from tests.sandbox.network_world import COMMIT, OWN, OWN_V6

PRELUDE = """
import socket

def reach(host, port):
    try:
        with socket.create_connection((host, port), timeout=60) as connection:
            connection.sendall(b"hi")
            return "ok" if connection.recv(2) in (b"hi", b"he") else "garbled"
    except socket.gaierror:
        return "unknown"
    except ConnectionRefusedError:
        return "refused"

def finish(connection):
    connection.shutdown(socket.SHUT_WR)
    return connection.makefile("rb").read()
"""


@pytest.fixture
def world(program):  # noqa: F811
    def run(rules, *command, options=(), check=True, **variables):
        unshare = ["unshare", "--net", "--mount", *(["--map-root-user"] if os.geteuid() != 0 else [])]
        sandbox = [*program, "sandbox", "run", *options, *(f"--allow={rule}" for rule in rules), "--", *command]
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        report = subprocess.check_output(
            [*unshare, sys.executable, network_world.__file__, *sandbox], env=inherited | variables
        )
        seen = SimpleNamespace(**json.loads(report))
        assert not check or (seen.code, seen.errors) == (0, ""), seen.errors
        return seen

    return run


def python(script):
    return ["python3", "-c", PRELUDE + textwrap.dedent(script)]


def expect(world, rules, outcomes, **variables):
    """Checks how each (host, port) fares."""
    seen = world(rules, *python(f"for target in {list(outcomes)}: print(reach(*target))"), **variables)
    assert dict(zip(outcomes, seen.output.split(), strict=True)) == outcomes
    return seen


def test_unmodified_programs_reach_an_allowed_host(world):
    script = """
        set -e
        git ls-remote http://files.test/repository main
        python3 -c 'import urllib.request as u; print(u.urlopen("http://FILES.test.:7001/").status)'
        cat </dev/tcp/files.test/7002
        getent ahostsv4 files.test | grep -c STREAM
    """
    seen = world(["Files.Test"], "bash", "-c", script)
    assert seen.output == f"{COMMIT}\trefs/heads/main\n200\nhello\n1\n"


def test_rules_decide_by_name_address_and_port(world):
    outcomes = {
        ("files.test", 7000): "ok",
        ("files.test", 7001): "refused",
        ("192.0.2.1", 7000): "refused",
        ("sub.files.test", 7000): "unknown",
        ("other.test", 7000): "unknown",
        ("a.b.wild.test", 7001): "ok",
        ("wild.test", 7001): "unknown",
        ("notwild.test", 7001): "unknown",
        ("absent.wild.test", 7001): "refused",
        ("short", 80): "ok",
        ("203.0.113.15", 443): "ok",
        ("203.0.113.15", 80): "refused",
        ("203.0.113.16", 443): "refused",
        ("127.0.0.1", 7001): "ok",
        ("localhost", 7001): "ok",
        ("127.0.0.1", 7000): "refused",
    }
    rules = ["files.test:7000", "*.wild.test", "short", "203.0.113.0/28:443", "localhost:7001"]
    seen = expect(world, rules, outcomes, LOCALDOMAIN="corp.test")
    assert set(seen.queries) == {"files.test", "a.b.wild.test", "absent.wild.test", "short.corp.test"}
    reached = ["192.0.2.1:7000", "192.0.2.3:7001", "192.0.2.4:80", "203.0.113.15:443", *["127.0.0.1:7001"] * 2]
    assert seen.connections == reached


@pytest.mark.skipif(not os.path.exists("/proc/net/if_inet6") or not socket.has_ipv6, reason="no IPv6")
def test_ipv6(world):
    outcomes = {
        (OWN_V6, 7000): "ok",
        (OWN_V6, 7001): "refused",
        ("2001:db8::2", 7000): "refused",
        ("::1", 7000): "ok",
        ("::ffff:192.0.2.1", 7000): "ok",
        ("::ffff:10.1.2.3", 7000): "refused",
    }
    expect(world, [f"[{OWN_V6}]:7000", "[::1]:7000", "192.0.2.1"], outcomes)
    expect(world, ["*", "2001:db8::/32"], {(OWN_V6, 7000): "refused"})


@pytest.mark.parametrize("rules", [["*"], ["0.0.0.0/0"], ["*.test", "mirror.test", "own.test", "192.0.2.0/24"]])
def test_the_host_and_private_addresses_stay_closed(world, rules):
    closed = ["mirror.test", "own.test", "loop.test", "10.1.2.3", OWN, "127.0.0.1", "0x0a.1.515", "167838211"]
    outcomes = {(host, 7000): "refused" for host in closed} | {("other.test", 7000): "ok", ("192.0.2.9", 7000): "ok"}
    outcomes |= {("rebind.test", 80): "ok", ("rebind.test", 7000): "refused", ("rebind.test", 7001): "refused"}
    assert expect(world, rules, outcomes).connections == ["192.0.2.2:7000", "192.0.2.9:7000", "192.0.2.5:80"]


def test_an_internal_mirror_needs_its_name_and_its_address(world):
    outcomes = {("mirror.test", 7000): "ok", ("mirror.test", 7001): "refused", ("own.test", 7000): "refused"}
    expect(world, ["mirror.test", "10.1.0.0/16:7000", "own.test", "198.51.100.0/24"], outcomes)


def test_as_many_rules_as_there_may_be(world):
    outcomes = {("localhost", 7000): "ok", ("localhost", 7001): "ok", ("localhost", 7002): "refused"}
    expect(world, [f"localhost:{port}" for port in range(6002, 7002)], outcomes)


def test_the_images_resolver_settings_do_not_get_in_the_way(world):
    with TemporaryDirectory() as layer:
        settings = Path(layer, "etc/resolv.conf")
        settings.parent.mkdir()
        settings.write_text("nameserver 192.0.2.53\nsearch corp.test\noptions ndots:5 use-vc\n")
        for path in [layer, settings.parent, settings] if os.geteuid() == 0 else []:
            os.chown(path, 65534, 65534)
        seen = world(["*"], *python("print(reach('files.test', 7000))"), options=[f"--layer={layer}"])
        assert (seen.output, set(seen.queries)) == ("ok\n", {"files.test"})
        assert "use-vc" in settings.read_text()


@pytest.mark.slow
def test_a_flood_of_connections_is_slowed(world):
    script = """
        import time
        start = time.monotonic()
        assert all(reach("192.0.2.1", 7000) == "ok" for _ in range(4096 + 2000))
        print(time.monotonic() - start)
    """
    assert float(world(["192.0.2.1"], *python(script)).output) > 2000 / 200 - 1


def test_no_datagram_or_query_leaves(world):
    script = r"""
        import random
        datagrams = socket.socket(type=socket.SOCK_DGRAM)
        for host in ["192.0.2.1", "files.test", "127.0.0.1"]:
            datagrams.sendto(b"secret", (host, 7000))
        text_query = b"id\1\0\0\1\0\0\0\0\0\0\6secret\4wild\4test\0\0\x10\0\1"
        for server in ["192.0.2.1", "127.0.0.1"]:
            datagrams.sendto(text_query, (server, 53))
        print(datagrams.recv(512)[2:8].hex())
        random.seed(1)
        for _ in range(2000):
            damaged = bytearray(text_query[: random.randint(1, 40)])
            damaged[random.randrange(len(damaged))] = random.randrange(256)
            datagrams.sendto(damaged, ("127.0.0.1", 53))
        socket.gethostbyname("looked-up-only.wild.test")
        print(reach("files.test", 7000))
    """
    seen = world(["files.test", "*.wild.test", "192.0.2.1", "127.0.0.1:7000"], *python(script))
    assert seen.output == "858000010000\nok\n"  # No error, and no record.
    assert (set(seen.queries), seen.connections) == ({"files.test"}, ["192.0.2.1:7000"])


def test_the_agents_own_servers_keep_every_port(world):
    script = """
        earlier = socket.create_connection(("files.test", 7000))
        servers = [socket.create_server(("", port)) for port in (7000, 7001)]
        print(reach("files.test", 7000), reach("192.0.2.1", 7001))
        for host in ["127.0.0.1", earlier.getsockname()[0]]:
            socket.create_connection((host, 7000)).sendall(host.encode())
            print(servers[0].accept()[0].recv(99).decode())
    """
    seen = world(["files.test", "192.0.2.1"], *python(script))
    assert (seen.output.split(), len(seen.connections)) == (["ok", "ok", "127.0.0.1", "198.18.0.1"], 3)


def test_streams_arrive_whole_and_a_stalled_one_holds_up_no_other(world):
    script = """
        import random
        from concurrent.futures import ThreadPoolExecutor

        stalled = socket.create_connection(("files.test", 7000))
        stalled.settimeout(0.2)
        try:
            while True:
                stalled.send(bytes(65536))
        except TimeoutError:
            pass

        def echo(size):
            data = random.Random(size).randbytes(size)
            with socket.create_connection(("files.test", 7000)) as connection, ThreadPoolExecutor() as reader:
                reply = reader.submit(connection.makefile("rb").read)
                connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)
                return reply.result() == data + b"bye"

        print(all(ThreadPoolExecutor(16).map(echo, [20_000_000, *range(0, 300_000, 1000)])))
    """
    assert world(["files.test"], *python(script)).output == "True\n"


def test_connections_beyond_the_bound_wait_their_turn(world):
    script = """
        import select
        held = [socket.create_connection(("192.0.2.1", 7000)) for _ in range(256)]
        waiting = socket.socket()
        waiting.setblocking(False)
        waiting.connect_ex(("192.0.2.1", 7000))
        socket.getaddrinfo("files.test", 0)  # The relay is at work.
        print(bool(select.select([], [waiting], [], 0.2)[1]))
        held.pop().close()
        waiting.settimeout(60)
        print(finish(waiting) if select.select([], [waiting], [], 60)[1] else "stuck")
    """
    assert world(["192.0.2.1", "files.test"], *python(script)).output == "False\nb'bye'\n"


def test_a_tls_client_cannot_ask_an_allowed_server_for_another_host(world):
    script = r"""
        import ssl

        def say_hello(host, name, piece):
            sent, context = ssl.MemoryBIO(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            try:
                context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
            except ssl.SSLWantReadError:
                message = sent.read()[5:]
            pieces = [message[start : start + piece] for start in range(0, len(message), piece)]
            records = [b"\x16\3\1" + len(part).to_bytes(2, "big") + part for part in pieces]
            try:
                connection = socket.create_connection((host, 443))
                connection.setsockopt(socket.SOL_TCP, socket.TCP_NODELAY, 1)
                for record in records:
                    connection.sendall(record)
                return "ok" if finish(connection) == b"".join(records) + b"bye" else "garbled"
            except OSError:
                return "reset"

        for piece in [9999, 3]:
            print(*(say_hello("files.test", name, piece) for name in ["files.test", "x.wild.test", "other.test"]))
        print(say_hello("192.0.2.9", "other.test", 9999))
    """
    seen = world(["files.test", "*.wild.test", "192.0.2.9"], *python(script))
    assert seen.output == "ok ok reset\nok ok reset\nok\n"


def test_the_nodes_own_proxy_is_used(world):
    outcomes = {
        ("files.test", 7000): "ok",
        ("known-to-the-proxy.test", 443): "ok",
        ("other.test", 7000): "refused",
        ("a.b.wild.test", 7000): "ok",
        ("short.corp.test", 7001): "ok",
        ("unknown-here.test", 7001): "refused",
        ("mirror.test", 7000): "refused",
        ("files.test", 80): "ok",
    }
    rules = ["files.test", "known-to-the-proxy.test", "other.test", "*.wild.test", "mirror.test", "*:7001"]
    seen = expect(world, rules, outcomes, HTTPS_PROXY="http://me:p%40ss@loop.test:3128/", no_proxy="x.test, .wild.test")
    targets = ["files.test:7000", "known-to-the-proxy.test:443", "other.test:7000", "192.0.2.4:7001"]
    credentials = "Proxy-Authorization: Basic bWU6cEBzcw=="
    assert seen.tunnels == [[f"CONNECT {target} HTTP/1.1", f"Host: {target}", credentials] for target in targets]

    seen = world(["*"], "true", check=False, https_proxy="socks5://me:secret@loop.test")
    assert (seen.code, "$https_proxy" in seen.errors, "secret" in seen.errors) == (2, True, False)


def test_a_lookup_that_hangs_holds_up_neither_addresses_nor_the_exit(world):
    script = """
        waiting = [socket.socket() for _ in range(20)]
        for index, connection in enumerate(waiting):
            connection.setblocking(False)
            connection.connect_ex((f"n{index}.silent.test", 7000))
        print(reach("192.0.2.1", 7000))
    """
    seen = world(["*"], *python(script), RES_OPTIONS="timeout:30 attempts:5")
    assert seen.output == "ok\n"
    assert set(seen.queries) <= {"n0.silent.test", "n1.silent.test"}


def test_commands_get_no_privilege_from_having_a_network(world):
    script = (
        "grep -E '^Cap(Prm|Eff)' /proc/self/status; python3 -c 'import socket; socket.socket(2, 3, 6)' 2>&1 | tail -1"
    )
    lines = world(["*"], "bash", "-c", script).output.splitlines()
    assert [int(line.split()[1], 16) for line in lines[:2]] == [0, 0]
    assert lines[2].startswith("PermissionError")


def test_a_bad_rule_is_refused_with_the_forms_there_are(world):
    seen = world(["https://files.test/simple"], "true", check=False)
    assert seen.code == 2
    assert '"https://files.test/simple" is a URL' in seen.errors
    assert "*.example.org" in seen.errors
