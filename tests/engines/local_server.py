"""An HTTP server on loopback, whose routes are methods: POST /v1/models is `post_v1_models(body, query)`."""

import contextlib
import http.server
import inspect
import json
import threading
import traceback
import urllib.parse


class Refusal(Exception):
    def __init__(self, status, body, headers=None):
        self.status, self.body, self.headers = status, body, headers or {}


class Hangup(Exception):
    pass


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        owner = self.server.owner
        self.close_connection = True
        with contextlib.suppress(Hangup, ConnectionError):
            try:
                self.answer(owner)
            except Refusal as refusal:
                self.send(refusal.status, refusal.body, refusal.headers)
            except (AssertionError, KeyError, TypeError):
                owner.breaches.append(traceback.format_exc())

    do_POST = do_GET

    def answer(self, owner):
        url = urllib.parse.urlsplit(self.path)
        size = int(self.headers.get("Content-Length", 0))
        if len(text := self.rfile.read(size)) < size or owner.down:
            raise Hangup
        assert not size or self.headers["Content-Type"] == "application/json"
        given = self.headers.get("Authorization")
        if owner.key and url.path.startswith(owner.guarded) and given != f"Bearer {owner.key}":
            raise Refusal(401, {"error": {"message": f"Incorrect API key provided: {given}"}})
        route = getattr(owner, self.command.lower() + url.path.replace("/", "_"), None)
        if route is None:
            raise Refusal(404, {"detail": "Not Found"})
        reply = route(json.loads(text) if size else None, dict(urllib.parse.parse_qsl(url.query)))
        self.stream(reply) if inspect.isgenerator(reply) else self.send(200, reply, {})

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()

    def send(self, status, body, headers):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.begin(status, headers | {"Content-Length": len(data)})
        self.wfile.write(data)

    def stream(self, events):
        self.begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events:
            line = f"data: {json.dumps(event)}\n\n".encode()
            self.write_chunk(line[:20])  # An event need not arrive whole.
            self.write_chunk(line[20:])
        self.write_chunk(b"data: [DONE]\n\n")
        self.write_chunk(b"")

    def write_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *arguments):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256


class LocalServer:
    """A route's failed assertion is a breach of the contract, and fails the test when the server closes."""

    key = None
    guarded = ("/",)
    down = False

    def __init__(self):
        self.breaches = []
        self.server = Server(("127.0.0.1", 0), Handler)
        self.server.owner = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.server.shutdown()
        self.server.server_close()
        assert not self.breaches, self.breaches[0]
