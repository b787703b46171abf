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

ROOT = Path(__file__).resolve().parents[2]
ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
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
        self.call("/url", {"url": Path(path).as_uri()})

    def evaluate(self, expression, *arguments):
        return self.call("/execute/sync", {"script": f"return {expression}", "args": arguments})

    def texts(self, selector):
        """The text of each element that matches and is displayed."""
        shown = "[...document.querySelectorAll(arguments[0])].filter(element => element.checkVisibility())"
        return self.evaluate(shown + ".map(element => element.innerText ?? element.textContent)", selector)

    def _element(self, selector):
        return "/element/" + self.call("/element", {"using": "css selector", "value": selector})[ELEMENT]

    def click(self, selector):
        self.call(self._element(selector) + "/click", {})

    def type(self, selector, text):
        self.call(self._element(selector) + "/value", {"text": text})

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
