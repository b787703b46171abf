"""Headless Firefox, driven through WebDriver's plain HTTP."""

import base64
import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
ENTER, ESCAPE, LEFT, RIGHT = "\ue007", "\ue00c", "\ue012", "\ue014"
# With no name resolution and no proxy, Firefox's own background services reach nothing.
PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0, "dom.ipc.processPrelaunch.enabled": False}


class Browser:
    def __init__(self, port, capabilities):
        self.port = port
        self.session = "/session"
        self.session += "/" + self.call("", {"capabilities": {"alwaysMatch": capabilities}})["sessionId"]

    def call(self, route, body=None, method="POST"):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=180)) as connection:
            connection.request(method, self.session + route, None if body is None else json.dumps(body))
            reply = connection.getresponse()
            value = json.load(reply)["value"]
        assert reply.status == 200, value
        return value

    def open(self, path):
        self.visit(Path(path).as_uri())

    def visit(self, url):
        self.call("/url", {"url": url})

    def evaluate(self, expression, *arguments):
        return self.call("/execute/sync", {"script": f"return {expression}", "args": arguments})

    def texts(self, selector):
        """The text of each element that matches and is displayed."""
        shown = "[...document.querySelectorAll(arguments[0])].filter(element => element.checkVisibility())"
        return self.evaluate(shown + ".map(element => element.innerText ?? element.textContent)", selector)

    def wait_until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, self.texts("body")
            time.sleep(0.02)
        return result

    def wait_for(self, selector, text=""):
        """Returns `texts` once one of them holds `text`."""
        return self.wait_until(lambda: any(text in shown for shown in self.texts(selector)) and self.texts(selector))

    def _element(self, selector):
        return "/element/" + self.call("/element", {"using": "css selector", "value": selector})[ELEMENT]

    def click(self, selector):
        self.call(self._element(selector) + "/click", {})

    def type(self, selector, text):
        self.call(self._element(selector) + "/value", {"text": text})

    def press(self, *keys):
        strokes = [{"type": type, "value": key} for key in keys for type in ("keyDown", "keyUp")]
        self.call("/actions", {"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]})

    def drag(self, selector, start, end):
        """Between two distances from the element's centre. If they are equal, it is a click."""
        origin = {ELEMENT: self._element(selector).split("/")[-1]}
        first, second = ({"type": "pointerMove", "origin": origin, "x": x, "y": 0} for x in (start, end))
        moves = [first, {"type": "pointerDown", "button": 0}, second, {"type": "pointerUp", "button": 0}]
        self.call("/actions", {"actions": [{"type": "pointer", "id": "mouse", "actions": moves}]})

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self.call("/moz/screenshot/full", method="GET")))


@contextlib.contextmanager
def firefox(folder, preferences=None):
    """Installs Firefox if need be, and runs it with its profile and its log in `folder`."""
    script = "source tools/setup/paths.sh && source tools/setup/install.sh && ensure_browser"
    prefix = Path(subprocess.check_output(["bash", "-euc", script], cwd=ROOT, text=True).strip())
    environment = {"PATH": os.environ["PATH"], "HOME": folder, "TMPDIR": folder, "LD_LIBRARY_PATH": prefix / "lib"}
    log = folder / "geckodriver.log"
    with log.open("w") as output:
        command = [prefix / "bin/geckodriver", "--host", "127.0.0.1", "--port", "0", "--websocket-port", "0"]
        driver = subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)
    try:
        deadline = time.monotonic() + 60
        while not (listening := re.search(r"Listening on 127\.0\.0\.1:(\d+)\n", log.read_text())):
            assert driver.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        options = {
            "binary": str(prefix / "bin/FirefoxApp/firefox"),
            "args": ["-headless", "--width=1280", "--height=900"],
            "prefs": PREFERENCES | (preferences or {}),
        }
        browser = Browser(int(listening[1]), {"moz:firefoxOptions": options})
        yield browser
        browser.call("", method="DELETE")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(driver.pid, signal.SIGKILL)
        driver.wait()
