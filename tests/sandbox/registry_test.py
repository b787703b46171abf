"""`baton image import` from a real registry, by Docker's conventions."""

import base64
import contextlib
import json
import random

import pytest

from tests.sandbox.image_files import Blobs, Images, write_tree
from tests.sandbox.registries import AUTH, IDENTITY_TOKEN, PASSWORD, USER, Registries, serve, tunnel_to

NOISE = random.Random(1).randbytes(200_000).hex()


@pytest.fixture(scope="module")
def registries(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        registries = Registries(tmp_path_factory.mktemp("registries"), stack)
        blobs = Blobs()
        registries.app = blobs.image({"data/noise": NOISE})
        for name in ("library/app:latest", "public/app:1", "private/app:1"):
            registries.push(name, blobs, registries.app)
        yield registries


@pytest.fixture
def images(programs, tmp_path):
    return Images(programs, tmp_path)


@pytest.mark.parametrize("docker", [False, True], ids=["OCI index", "Docker list"])
def test_platforms_whiteouts_and_settings(images, registries, docker):
    blobs = Blobs()
    form = {"docker": docker, "packing": ("gzip",) if docker else ("gzip", "zstd")}
    settings = {"Env": ["WHO=me"], "WorkingDir": "/app", "Entrypoint": ["a"], "Cmd": ["b"]}
    by_platform = {
        "linux/amd64/v3": blobs.image({"data/v3": ""}, **form),
        "linux/arm64/v8": blobs.image({"data/arm": ""}, architecture="arm64", **form),
        "linux/amd64": blobs.image({"data/a": "1", "data/b": "2"}, {}, {"data/.wh.a": ""}, **form, **settings),
    }
    registries.push(f"multi:{docker}", blobs, blobs.index(by_platform, docker))
    name = f"{registries.open}/multi:{docker}"
    imported = images("import", name)
    assert [imported[key] for key in ("name", "folder", "entry_point", "command")] == [name, "/app", ["a"], ["b"]]
    assert images.shell(name, "ls /data; echo $WHO") == "b\nme\n"
    assert images.tree(images("import", name, "--platform", "aarch64")["id"]) == {"arm": ""}
    assert "only for linux/amd64/v3, linux/arm64, linux/amd64" in images.error("import", name, "--platform", "s390x")
    assert "it is for linux/arm64" in images.error("import", f"{name}@{by_platform['linux/arm64/v8']['digest']}")
    assert "HTTP 404" in images.error("import", f"{registries.open}/multi:absent")


def test_a_digest_overrides_the_tag_and_no_layer_is_fetched_twice(images, registries):
    with serve(registries.forward) as front:
        first = images("import", f"{front.host}/public/app:1")
        second = images("import", f"{front.host}/private/app:absent@{registries.app['digest']}")
    assert (first["reused_layers"], second["reused_layers"], second["id"]) == (0, 1, first["id"])
    assert second["name"] == f"{front.host}/private/app@{registries.app['digest']}"
    assert sum("/blobs/" in request.path for request in front.requests) == 3  # The configuration twice.


def install_helper(images, name, server, reply):
    script = f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {server}' ] && exec echo '{json.dumps(reply)}'\n"
    program = f"docker-credential-{name}"
    folder = write_tree(
        images.folder / "bin", {program: script + "echo credentials not found in native keychain; exit 1"}
    )
    (folder / program).chmod(0o755)
    images.environment["PATH"] += f":{folder}"


def test_tokens(images, registries):
    host = registries.start_with_tokens()
    images("import", f"{host}/public/app:1")
    private = f"{host}/private/app:1"
    assert f"credentials for {host}" in images.error("import", private, status=1)
    install_helper(images, "password", host, {"Username": USER, "Secret": PASSWORD})
    install_helper(images, "token", host, {"Username": "<token>", "Secret": IDENTITY_TOKEN})
    direct = registries.sign("a, service", [{"type": "repository", "name": "private/app", "actions": ["pull"]}])
    for config in [
        {"auths": {host: {"auth": AUTH}}},
        {"auths": {f"https://{host}/v1/": {"username": USER, "password": PASSWORD}}},
        {"auths": {host: {"auth": base64.b64encode(b"ada:").decode(), "identitytoken": IDENTITY_TOKEN}}},
        {"auths": {host: {"registrytoken": direct}}},
        {"auths": {host: {}}, "credsStore": "password"},
        {"credsStore": "absent", "credHelpers": {host: "token"}},
    ]:
        images.configure("config.json", config)
        assert images("import", private)["name"] == private, config
    for config in [
        {"auths": {"other.example": {"auth": AUTH}}},
        {"auths": {host: {"username": USER, "password": "hush"}}},
    ]:
        images.configure("config.json", config)
        error = images.error("import", private, status=1)
        assert "HTTP 401" in error and "hush" not in error
    images.configure("config.json", {"credsStore": "absent"})
    assert "without docker-credential-absent" in images.baton("image", "import", f"{host}/public/app:1").stderr
    write_tree(images.docker, {"config.json": '{"auths": {"a": {"auth": "hush\n'})
    error = images.error("import", private)
    assert "config.json" in error and "line 2" in error and "hush" not in error


def test_passwords(images, registries):
    host = registries.start_with_passwords()
    assert "HTTP 401" in images.error("import", f"{host}/private/app:1", status=1)
    config = json.dumps({"auths": {host: {"auth": AUTH}}}, indent=2).replace("\n", "\r\n")
    write_tree(images.docker, {"config.json": config.encode("utf-16")})
    assert images.tree(images("import", f"{host}/private/app:1")["name"]) == {"noise": NOISE}


def test_credentials_stay_with_the_registry(images, registries):
    def redirect(request):
        if request.headers["Authorization"] != f"Basic {AUTH}":
            return 401, {"WWW-Authenticate": 'Negotiate, Basic realm="x"'}, b""
        if request.path.startswith("/v2/"):
            return 307, {"Location": f"/moved{request.path}"}, b"moved"
        return 302, {"Location": f"http://{target.host}{request.path.removeprefix('/moved')}?signature=hush"}, b""

    def challenge(_):
        return 401, {"WWW-Authenticate": f'Bearer realm="http://{greedy.host}/token"'}, b""

    with serve(redirect) as front, serve(registries.forward) as storage, serve(challenge) as greedy:
        images.configure("config.json", {"auths": {front.host: {"auth": AUTH}}})
        target = storage
        images("import", f"{front.host}/private/app:1")
        target = greedy
        assert "hush" not in images.error("import", f"{front.host}/private/app:1", status=1)
    assert [request.headers["Authorization"] for request in storage.requests + greedy.requests] == [None] * 4


@pytest.mark.parametrize("has_ranges", [True, False])
def test_failures_are_retried_and_a_broken_transfer_goes_on(images, registries, has_ranges):
    faults = ["busy", "silent", "cut", "cut"]

    def unreliable(request):
        if not has_ranges:
            del request.headers["Range"]
        status, headers, body = registries.forward(request)
        fault = faults.pop(0) if faults and len(body) > 10_000 else None
        if fault == "busy":
            return 429, {"Retry-After": "0"}, b""
        return None if fault == "silent" else (status, headers, body[:50_000] if fault == "cut" else body)

    with serve(unreliable) as front:
        assert images.tree(images("import", f"{front.host}/public/app:1")["name"]) == {"noise": NOISE}
    assert (faults, front.requests[-1].headers["Range"]) == ([], "bytes=100000-" if has_ranges else None)


@pytest.mark.parametrize("part", ["manifest", "configuration", "layer"])
def test_a_registry_that_sends_other_bytes_is_refused(images, registries, part):
    def tamper(request):
        status, headers, body = registries.forward(request)
        its = "manifest" if "/manifests/" in request.path else "layer" if len(body) > 10_000 else "configuration"
        return status, headers, body[:20] + b"?" + body[21:] if its == part else body

    with serve(tamper) as front:
        for version in (":1", "@" + registries.app["digest"]):
            error = images.error("import", f"{front.host}/public/app{version}", status=1)
            assert part in error and "does not match its digest" in error
    assert images.names() == []


def test_docker_hub_through_a_proxy_and_mirrors(images, registries):
    port = int(registries.start_with_tls("hub").split(":")[1])
    with serve(tunnel_to(port)) as proxy, serve(lambda _: (404, {}, b"")) as empty, serve(registries.forward) as mirror:
        images.environment["HTTPS_PROXY"] = f"http://{proxy.host}"
        assert "certificate" in images.error("import", "app", status=1)
        write_tree(images.docker, {"certs.d/docker.io/ca.crt": registries.certificate.read_text()})
        for name in ("app", "library/app:latest", "docker.io/app", "docker://index.docker.io/library/app"):
            assert images("import", name)["name"] == "app:latest"
        images.configure("daemon.json", {"registry-mirrors": [f"http://{empty.host}"]})
        assert "passing over a mirror" in images.baton("image", "import", "public/app:1").stderr
        assert "HTTP 404" in images.error("import", "docker.io/registry.localhost/app")
        assert {request.path for request in proxy.requests} == {"registry-1.docker.io:443"}
        proxy.requests.clear()
        images.configure("daemon.json", {"registry-mirrors": [f"http://{empty.host}", f"http://{mirror.host}/"]})
        images("import", "app")
    assert (proxy.requests, mirror.requests[0].path) == ([], "/v2/library/app/manifests/latest")


def test_plain_http_only_where_docker_allows_it(images, registries):
    # curl takes any name under .localhost to loopback, while to Docker's rules it is a host like any other.
    host = registries.open.replace("127.0.0.1", "registry.localhost")
    name = f"{host}/public/app:1"
    images.environment["NO_PROXY"] = "example.com, .localhost"
    assert "http://" not in images.error("import", name, status=1)
    images.configure("daemon.json", {"insecure-registries": [host]})
    for no_proxy in ("*", "localhost", "*.localhost", host):
        images.environment["NO_PROXY"] = no_proxy
        images("import", name)
    for no_proxy in ("", "host", ".registry.localhost", "registry.localhost:1"):
        images.environment["NO_PROXY"] = no_proxy
        assert "127.0.0.1" in images.error("import", name, status=1)  # The proxy that is not there.


def test_client_certificates_and_no_step_down_to_plain_http(images, registries):
    images.environment["NO_PROXY"] = ".localhost"
    pem = {"ca.crt": registries.certificate.read_text()}
    host = registries.start_with_tls("mutual", clientcas=[str(registries.certificate)])
    host = host.replace("127.0.0.1", "registry.localhost")
    write_tree(images.docker / "certs.d" / host, pem | {"client.cert": pem["ca.crt"]})
    assert "client.cert has no .key" in images.error("import", f"{host}/public/app:1")
    write_tree(images.docker / "certs.d" / host, {"client.key": registries.key.read_text()})
    images("import", f"{host}/public/app:1")

    with serve(registries.grant) as plain:
        token = {
            "realm": f"http://{plain.host}",
            "service": "s",
            "issuer": "i",
            "rootcertbundle": str(registries.certificate),
        }
        host = registries.start_with_tls("stepping-down", {"token": token}).replace("127.0.0.1", "registry.localhost")
        write_tree(images.docker / "certs.d" / host, pem)
        assert "plain HTTP is only for" in images.error("import", f"{host}/public/app:1", status=1)
    assert plain.requests == []
