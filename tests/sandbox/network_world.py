"""Runs a command in a small world of its own, and prints as JSON what the command and the world's servers saw.

Start it under `unshare --net --mount`. Every IPv4 address is served here, and all but OWN and loopback look remote.
"""

import contextlib
import fcntl
import itertools
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

OWN = "198.51.100.1"
OWN_V6 = "2001:db8::1"
PORTS = [80, 443, 7000, 7001]
PROXY_PORT = 3128
GREETING_PORT = 7002  # Its server speaks first.
COMMIT = "5" * 40
ADDRESSES = {
    "files.test": ["192.0.2.1"],
    "other.test": ["192.0.2.2"],
    "a.b.wild.test": ["192.0.2.3"],
    "short.corp.test": ["192.0.2.4"],
    "mirror.test": ["10.1.2.3"],
    "own.test": [OWN],
    "loop.test": ["127.0.0.1"],
    "rebind.test": ["192.0.2.5", "127.0.0.1", "10.1.2.3"],  # The next one for each lookup.
}
seen = {"queries": [], "connections": [], "tunnels": []}


def make_network():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == [], "not a new namespace"
    set_flags, set_address, set_mask, add_route = 0x8914, 0x8916, 0x891C, 0x890B

    def sockaddr(address):
        return struct.pack("H2x4s8x", socket.AF_INET, socket.inet_aton(address))

    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", 1))
        fcntl.ioctl(control, set_address, struct.pack("16s24s", b"lo:1", sockaddr(OWN)))
        fcntl.ioctl(control, set_mask, struct.pack("16s24s", b"lo:1", sockaddr("255.255.255.255")))
        up_and_gateway = 3
        route = struct.pack("8x16s16s16sH62x", sockaddr("0.0.0.0"), sockaddr(OWN), sockaddr("0.0.0.0"), up_and_gateway)
        fcntl.ioctl(control, add_route, route)
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET6) as control:
        fcntl.ioctl(control, set_address, struct.pack("16sIi", socket.inet_pton(socket.AF_INET6, OWN_V6), 128, 1))
    for path, text in {"/etc/resolv.conf": "nameserver 127.0.0.1\n", "/etc/nsswitch.conf": "hosts: dns\n"}.items():
        if os.path.exists(path):
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_text(text)
                os.chmod(file.name, 0o644)
                subprocess.run(["mount", "--bind", file.name, path], check=True)


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def serve_names(server):
    answers = {name: itertools.cycle(addresses) for name, addresses in ADDRESSES.items()}
    while True:
        query, client = server.recvfrom(512)
        labels, end = [], 12
        while query[end]:
            labels.append(query[end + 1 : end + 1 + query[end]].decode("latin-1"))
            end += 1 + query[end]
        name, record = ".".join(labels), b""
        seen["queries"].append(name)
        if name.endswith(".silent.test"):
            continue
        if name in answers and query[end + 1 : end + 3] == b"\0\1":
            record = struct.pack("!HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(next(answers[name]))
        header = struct.pack("!5H", 0x8180 if name in answers else 0x8183, 1, bool(record), 0, 0)
        server.sendto(query[:2] + header + query[12 : end + 5] + record, client)


def serve_datagrams(server):
    while True:
        seen["connections"].append(f"udp {server.recv(512)!r}")


def talk(connection, port):
    """Answers HTTP, plays a proxy whose every server greets, and otherwise echoes until the client has finished."""
    with connection, contextlib.suppress(OSError):
        if port == GREETING_PORT:
            return connection.sendall(b"hello\n")
        data = connection.recv(65536)
        if port == PROXY_PORT:
            seen["tunnels"].append(data.decode().split("\r\n")[:-2])
            return connection.sendall(
                b"HTTP/1.1 403 No\r\n\r\n" if b"other" in data else b"HTTP/1.1 200 OK\r\n\r\nhello\n"
            )
        if data.startswith(b"GET "):
            body = f"{COMMIT}\trefs/heads/main\n" if b"/info/refs" in data else "ref: refs/heads/main\n"
            return connection.sendall(f"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n{body}".encode())
        while data:
            connection.sendall(data)
            data = connection.recv(65536)
        connection.sendall(b"bye")


def serve_connections(listener):
    while True:
        connection, _ = listener.accept()
        host, port = connection.getsockname()[:2]
        seen["connections"].append(f"{host}:{port}")
        in_background(talk, connection, port)


def start_servers():
    for address, serve in [(("127.0.0.1", 53), serve_names), (("", 7000), serve_datagrams)]:
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.bind(address)
        in_background(serve, server)
    for port in [*PORTS, PROXY_PORT, GREETING_PORT]:
        listener = socket.create_server(("", port), backlog=1024)
        listener.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
        in_background(serve_connections, listener)
    with contextlib.suppress(OSError):
        in_background(serve_connections, socket.create_server(("::", 7000), family=socket.AF_INET6))


if __name__ == "__main__":
    make_network()
    start_servers()
    result = subprocess.run(sys.argv[1:], capture_output=True, text=True, timeout=200)
    json.dump(seen | {"code": result.returncode, "output": result.stdout, "errors": result.stderr}, sys.stdout)
