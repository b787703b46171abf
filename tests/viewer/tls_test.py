"""The viewer and the Prometheus metrics over TLS, on loopback."""

import contextlib
import http.client
import json
import re
import socket
import ssl
import subprocess
import urllib.parse

import pytest

from tests.certificates import Authority
from tests.jobs.command import gate

NOWHERE = "192.0.2.1"  # No machine has this address, so nothing could listen if a refusal failed.


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"))


def connect(url, authority):
    parts = urllib.parse.urlsplit(url)
    assert parts.scheme == "https"
    return contextlib.closing(http.client.HTTPSConnection(parts.netloc, context=authority.client_context(), timeout=60))


def get(connection, path, key=None):
    connection.request("GET", path, headers={"Authorization": f"Bearer {key}"} if key else {})
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_the_viewer_wants_its_key_from_everyone(evaluated, authority, tmp_path):
    identity = authority.issue()
    both = tmp_path / "both.pem"
    both.write_text(identity.key.read_text() + identity.certificate.read_text(), "utf-16", newline="\r\n")
    argv = [evaluated.program, "ui", evaluated.run, "--port", "0", "--json", "--tls-cert", both, "--tls-key", both]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        try:
            viewer = json.loads(process.stdout.readline())
            address = ("127.0.0.1", viewer["port"])
            with contextlib.closing(http.client.HTTPConnection(*address, timeout=60)) as clear:
                status, body = get(clear, "/api/run", viewer["key"])
            assert status == 400 and "use https://" in body
            with connect(viewer["url"], Authority(tmp_path)) as doubter, pytest.raises(ssl.SSLCertVerificationError):
                get(doubter, "/")
            with socket.create_connection(address), connect(viewer["url"], authority) as connection:
                assert [get(connection, "/api/run", key)[0] for key in (None, "wrong")] == [401, 401]
                assert get(connection, "/")[0] == 200
                for _ in range(2):
                    assert json.loads(get(connection, "/api/run", viewer["key"])[1])["state"] == "finished"
        finally:
            process.terminate()
    assert process.returncode == 0


def test_bad_settings_and_files_are_named(evaluated, authority, tmp_path):
    good, other, expired = authority.issue(), authority.issue(), authority.issue(days=0)
    locked = tmp_path / "locked.key"
    subprocess.run(["openssl", "pkey", "-in", good.key, "-aes128", "-passout", "pass:word", "-out", locked], check=True)
    for flags, message in [
        (["--host", NOWHERE], "needs --tls-cert and --tls-key"),
        (["--tls-cert", good.certificate], "go together"),
        (["--tls-cert", "absent.pem", "--tls-key", good.key], "absent.pem"),
        (["--tls-cert", good.key, "--tls-key", good.key], f"{good.key}: is not a certificate"),
        (["--tls-cert", good.certificate, "--tls-key", good.certificate], "is not a private key"),
        (["--tls-cert", good.certificate, "--tls-key", other.key], f"{other.key}: the key does not match"),
        (["--tls-cert", good.certificate, "--tls-key", locked], "has a passphrase"),
        (expired.flags, "the certificate expired on"),
    ]:
        assert message in evaluated("ui", evaluated.run, *flags, status=2).stderr


def test_prometheus_with_a_key(baton, authority):
    identity = authority.issue()
    (baton.folder / "key").write_text("sesame\n", "utf-8-sig", newline="\r\n")
    job = baton.scripted_job({"a": ({"verify": "true"}, [gate("74")])}, "[metrics]\nprometheus_port = 0")
    key = ["metrics.prometheus_key_file=key"]
    tls = [f"metrics.prometheus_tls_cert={identity.certificate}", f"metrics.prometheus_tls_key={identity.key}"]
    for guards in (key, tls):
        refused = baton(*job, *baton.overrides(f"metrics.prometheus_host={NOWHERE}", *guards), status=2)
        assert "other machines can reach metrics.prometheus_host" in refused.stderr

    log = baton.folder / "log"
    launcher = baton.start(*job, *baton.overrides(*key, *tls, "backup.location=store"), log=log)
    baton.wait_at_gate("74")
    with connect(re.search(r"metrics are at (\S+)", log.read_text())[1], authority) as connection:
        assert [get(connection, "/metrics", key)[0] for key in (None, "wrong")] == [401, 401]
        status, text = get(connection, "/metrics", "sesame")
    assert status == 200 and "baton_job_backup_failing 0" in text
    baton.open_gate("74")
    assert launcher.wait() == 0
