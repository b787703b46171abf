"""The distribution's real registry, and small servers to put around it. All of them are on loopback."""

import base64
import contextlib
import json
import re
import select
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
USER, PASSWORD = "ada", "pass:wörd"
PASSWORD_BCRYPT = "$2y$04$abcdefghijklmnopqrstuuWXKr2BvN6MFBGmbO8G1GNLW0JIJkxnC"
AUTH = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
IDENTITY_TOKEN = "refresh+me&"


def fetch(url, method="GET", data=None, headers=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        reply = opener.open(urllib.request.Request(url, data, headers or {}, method=method), timeout=60)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    with reply:
        return reply.status, dict(reply.headers), reply.read()


@contextlib.contextmanager
def serve(answer):
    """`answer(request)` gives a status, headers and a body; a body shorter than its Content-Length is a broken one."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            requests.append(self)
            if reply := answer(self):
                status, headers, body = reply
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        do_POST = do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.host, server.requests = f"127.0.0.1:{server.server_port}", requests
        server.handle_error = lambda *_: None  # Each import first tries TLS.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def tunnel_to(port):
    """A proxy that leads every CONNECT to this port of loopback, whatever host it names."""

    def answer(request):
        with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
            request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: request.connection, request.connection: far}
            while piece := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(piece)

    return answer


class Registries:
    """Registries that share their content, and one certificate that they, their clients and their tokens all use."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.program = subprocess.check_output([ROOT / "tools/setup/registry.sh"], text=True).strip()
        self.key, self.certificate = folder / "key.pem", folder / "certificate.pem"
        names = "subjectAltName=DNS:registry-1.docker.io,DNS:registry.localhost"
        request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=tests", "-addext", names]
        subprocess.run(
            ["openssl", *request, "-keyout", self.key, "-out", self.certificate], check=True, capture_output=True
        )
        self.open = self.start("open")

    def start(self, name, auth=None, **http):
        settings = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(self.folder / "content")}}}
        settings |= {"http": {"addr": "127.0.0.1:0", **http}, **({"auth": auth} if auth else {})}
        config, log = self.folder / f"{name}.yml", self.folder / f"{name}.log"
        config.write_text(json.dumps(settings))
        with log.open("w") as out:
            process = self.stack.enter_context(
                subprocess.Popen([self.program, "serve", config], stdout=out, stderr=out)
            )
        self.stack.callback(process.kill)
        deadline = time.monotonic() + 60
        while not (listening := re.search(r"listening on (127\.0\.0\.1:\d+)", log.read_text())):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.01)
        return listening[1]

    def start_with_passwords(self):
        (self.folder / "htpasswd").write_text(f"{USER}:{PASSWORD_BCRYPT}\n")
        return self.start("basic", {"htpasswd": {"realm": "tests", "path": str(self.folder / "htpasswd")}})

    def start_with_tokens(self):
        realm = f"http://{self.stack.enter_context(serve(self.grant)).host}/token?tenant=1"
        token = {"realm": realm, "service": "a, service", "issuer": "tests", "rootcertbundle": str(self.certificate)}
        return self.start("token", {"token": token})

    def start_with_tls(self, name, auth=None, **more):
        return self.start(name, auth, tls={"certificate": str(self.certificate), "key": str(self.key), **more})

    def grant(self, request):
        """Anyone may pull from public/, and only USER from elsewhere."""
        query = dict(urllib.parse.parse_qsl(request.body or request.path.partition("?")[2]))
        is_oauth = request.command == "POST" and query["grant_type"] == "refresh_token"
        shown = query["refresh_token"] if is_oauth else request.headers["Authorization"]
        if shown not in (None, IDENTITY_TOKEN, f"Basic {AUTH}"):
            return 401, {}, b""
        _, name, action = query["scope"].split(":")
        access = [{"type": "repository", "name": name, "actions": [action]}] * bool(shown or name.startswith("public/"))
        return (
            200,
            {},
            json.dumps({"access_token" if is_oauth else "token": self.sign(query["service"], access)}).encode(),
        )

    def sign(self, service, access):
        def encode(content):
            return base64.urlsafe_b64encode(content).rstrip(b"=")

        header = {"typ": "JWT", "alg": "RS256", "x5c": ["".join(self.certificate.read_text().splitlines()[1:-1])]}
        claims = {"iss": "tests", "aud": service, "exp": int(time.time()) + 3600, "access": access}
        signed = b".".join(encode(json.dumps(part).encode()) for part in (header, claims))
        signature = subprocess.check_output(["openssl", "dgst", "-sha256", "-sign", self.key], input=signed)
        return (signed + b"." + encode(signature)).decode()

    def push(self, name, blobs, top):
        repository, tag = name.split(":")
        url = f"http://{self.open}/v2/{repository}"

        def put(where, digest, media_type):
            status, _, body = fetch(where, "PUT", blobs[digest], {"Content-Type": media_type})
            assert status == 201, body

        for digest in blobs.keys() - blobs.manifests.keys():
            put(
                f"{fetch(f'{url}/blobs/uploads/', 'POST')[1]['Location']}&digest={digest}",
                digest,
                "application/octet-stream",
            )
        for digest, media_type in blobs.manifests.items():
            put(f"{url}/manifests/{digest}", digest, media_type)
        put(f"{url}/manifests/{tag}", top["digest"], top["mediaType"])

    def forward(self, request):
        """What the open registry answers."""
        headers = {name: value for name, value in request.headers.items() if name in ("Accept", "Range")}
        return fetch(f"http://{self.open}{urllib.parse.urlsplit(request.path).path}", headers=headers)
