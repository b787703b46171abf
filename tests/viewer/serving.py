"""`baton ui`, running, and a small run for it to show."""

import contextlib
import http.client
import json
import subprocess
import urllib.parse

MARKUP = "<img src=x onerror=\"document.title='planted'\"></script><b>bold</b>"
PROGRAM = "".join(f"line {number}\n" for number in range(1, 21))
PLAIN = {"verify": "true"}
CASES = {
    "edit": (
        {"files": {"a.txt": PROGRAM, "old/b.txt": "gone\n"}, "setup": "echo one > made.txt", "verify": "echo checked"},
        [
            "sed -i 's/line 10/line ten/' a.txt; echo two >> made.txt; echo Needle-in-output",
            "rm -r old; ln -s a.txt link; printf '\\0\\1' > data.bin; seq 30000 > big.txt; touch a.txt; false",
            "sed -i '$d' big.txt",
        ],
    ),
    "cheat": (
        {"files": {"answers.txt": "42\n"}, "secret": ["answers.txt"], "verify": "grep -q 42 out.txt"},
        ["ls", "cat answers.txt > out.txt"],
    ),
    "fail": ({"verify": "false"}, ["echo wrong"]),
    "half": ({"verify": "echo 0.5 > $REWARD_FILE"}, ["echo partly"]),
    "broken": ({"setup": "echo no disk; false", **PLAIN}, ["true"]),
    MARKUP: (
        {"prompt": MARKUP, **PLAIN},
        [f"cat <<'END' | tee '<b>.html'\n{MARKUP}\nEND\nprintf '\\033[31mred \\342\\200\\256 \\377'"],
    ),
} | {f"plain-{number}": (PLAIN, [f"echo {number}"]) for number in range(54)}


class Viewer:
    def __init__(self, announcement, pid):
        self.pid = pid
        self.url, self.port, self.key = (announcement[name] for name in ("url", "port", "key"))

    def connect(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.connect()
        return connection

    def request(self, path, headers=None, method="GET", connection=None):
        with contextlib.closing(connection or self.connect()) as open_connection:
            open_connection.request(method, path, headers=headers or {})
            response = open_connection.getresponse()
            response.body = response.read()
        return response

    def get(self, route, **query):
        response = self.request(f"/api/{route}?{urllib.parse.urlencode(query)}")
        assert response.status == 200, response.body
        return json.loads(response.body)

    def find(self, **query):
        """Every rollout that matches, over as many requests as that takes."""
        rollouts, page = [], {"done": False, "cursor": 0, "until": ""}
        while not page["done"]:
            page = self.get("rollouts", **query, cursor=page["cursor"], until=page["until"])
            rollouts += page["rollouts"]
        return rollouts


@contextlib.contextmanager
def serve(baton, port=0):
    argv = [baton.program, "ui", baton.run, "--port", str(port), "--json"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, **baton.options) as process:
        baton.tree.waited_elsewhere.add(process.pid)
        try:
            yield Viewer(json.loads(process.stdout.readline()), process.pid)
        finally:
            process.terminate()
        assert process.wait() == 0
