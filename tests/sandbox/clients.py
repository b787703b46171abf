"""The official clients, aimed at a service on loopback, and plain HTTP."""

import contextlib
import functools
import http.client
import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
KEY = "e2b_" + "5a" * 20


@functools.cache
def clients_folder():
    return subprocess.check_output([ROOT / "tools/setup/clients.sh"], text=True).strip()


@contextlib.contextmanager
def client(module, service):
    """Imports `module`. Left to their defaults, the clients would call their makers' clouds, perhaps by a proxy."""
    folder = clients_folder()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("E2B_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name in ("E2B_API_URL", "E2B_SANDBOX_URL", "SANDBOX_FUSION_ENDPOINT"):
            patch.setenv(name, service.url)
        patch.setenv("E2B_DOMAIN", "localhost")
        patch.setenv("E2B_API_KEY", KEY)
        patch.setattr(sys, "path", [*sys.path, folder])
        yield importlib.import_module(module)


def call(service, method, path, body=None, headers=None):
    """Returns the status and the body, which is parsed if it is JSON. Without `headers`, it sends the key."""
    headers = {"X-API-Key": KEY} if headers is None else headers
    if isinstance(body, dict | list):
        body, headers = json.dumps(body), {"Content-Type": "application/json"} | headers
    connect = http.client.HTTPConnection
    if service.authority:
        connect = functools.partial(http.client.HTTPSConnection, context=service.authority.client_context())
    with contextlib.closing(connect("127.0.0.1", service.port, timeout=120)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        content = response.read()
    is_json = response.getheader("Content-Type") == "application/json"
    return response.status, json.loads(content) if is_json else content


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value
