"""The package in python/, over TLS and through a gateway."""

import asyncio

import baton
import pytest

from tests.certificates import Authority
from tests.sandbox.cluster import Cluster, node_of


@pytest.fixture(scope="module")
def gateway(programs, tmp_path_factory):
    with Cluster(programs, tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.node("a")
        gateway = cluster.gateway()
        gateway.await_state("a", "ready")
        yield gateway


def test_sandboxes_and_their_forks_go_by_the_gateways_ids(gateway):
    with baton.Client(gateway.url, gateway.key, ca_file=gateway.authority.certificate) as client:
        with client.create() as sandbox:
            sandbox.run("echo kept > file")
            with sandbox.fork()[0] as fork:
                assert client.get(fork.id).run("cat file").output == b"kept\n"
                assert [node_of(info.id) for info in client.list()] == ["a", "a"]
        assert client.list() == []


def test_the_authorities_may_come_from_the_environment(gateway, tmp_path, monkeypatch):
    saved = tmp_path / "ca.pem"
    saved.write_text("# Café\n" + gateway.authority.certificate.read_text(), "utf-16", newline="\r\n")
    monkeypatch.setenv("BATON_CA_FILE", str(saved))

    async def run():
        async with baton.AsyncClient(f"localhost:{gateway.port}", gateway.key) as client:
            return await client.run("echo hello")

    assert asyncio.run(run()).output == b"hello\n"


def test_no_key_is_sent_where_it_could_be_read(gateway, tmp_path):
    (tmp_path / "empty").touch()
    for url, ca_file, cause in [
        (gateway.url, None, "is not trusted"),
        (gateway.url, Authority(tmp_path).certificate, "is not trusted"),
        (gateway.url, tmp_path / "absent", "absent"),
        (gateway.url, tmp_path / "empty", "no certificate"),
        (gateway.url.replace("https", "http"), None, "use https://"),
    ]:
        with pytest.raises(baton.InvalidRequest, match=cause):
            baton.Client(url, gateway.key, ca_file=ca_file).list()
    # Making a client connects to nothing.
    with pytest.raises(baton.InvalidRequest, match="in the clear"):
        baton.Client("http://service.invalid:8642", gateway.key)
