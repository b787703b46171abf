"""ResolveModel against a hub on loopback, and against huggingface_hub's use of the same cache."""

import hashlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, scan_cache_dir, try_to_load_from_cache

NAME = "owner/model"
INDEX = "model.safetensors.index.json"
SHARDS = {"model-1.safetensors": bytes(range(256)) * 400, "model-2.safetensors": b"second"}


class Handler(BaseHTTPRequestHandler):
    """As the hub does, serves small files itself and redirects to another server for large ones."""

    def do_GET(self):
        hub = self.server.hub
        if self.server is hub.storage:
            hub.storage_tokens.append(self.headers["Authorization"])
            return self.send_file(self.path[1:], {})
        if self.path.startswith("/old/name/"):
            return self.reply(307, {"Location": self.path.replace("old/name", NAME)})
        if hub.failure or not self.path.startswith(f"/{NAME}/resolve/"):
            return self.reply(hub.failure or 401)
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401)
        revision, name = self.path.split("/")[4:]
        if revision not in ("main", "refs%2Fpr%2F1", hub.commit) or name not in hub.files:
            return self.reply(404)
        data, headers = hub.files[name], {"X-Repo-Commit": hub.commit}
        if name.endswith(".safetensors"):
            headers |= {"X-Linked-Etag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Linked-Size": len(data)}
            return self.reply(302, headers | {"Location": f"{url(hub.storage)}/{name}"})
        self.send_file(
            name, headers | {"ETag": '"{}"'.format(hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest())}
        )

    do_HEAD = do_GET

    def send_file(self, name, headers):
        hub = self.server.hub
        data = hub.files[name]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.serves_ranges else 0
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        self.reply(206 if start else 200, headers, len(data) - start)
        if self.command == "GET":
            hub.downloads.append((name, start))
            self.wfile.write(hub.damage(name, data[start:]))

    def reply(self, status, headers=None, size=0):
        self.send_response(status)
        for key, value in ((headers or {}) | {"Content-Length": size}).items():
            self.send_header(key, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


def url(server):
    return f"http://127.0.0.1:{server.server_port}"


class Hub:
    def __init__(self):
        index = json.dumps({"weight_map": {f"w{i}": name for i, name in enumerate([*SHARDS, *SHARDS])}})
        self.files = {"config.json": b"{}", "tokenizer.json": b"[]", INDEX: index.encode(), **SHARDS}
        self.commit, self.token, self.failure, self.serves_ranges = "a" * 40, None, None, True
        self.downloads, self.storage_tokens = [], []
        self.damage = lambda name, data: data
        self.front, self.storage = self.serve(), self.serve()

    def serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        return server

    def close(self):
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()


@pytest.fixture
def hub():
    hub = Hub()
    yield hub
    hub.close()


@pytest.fixture
def resolve(run_probe, hub, tmp_path):
    """Returns the folder, or the error message if `exit_code` expects one."""

    def run(name=NAME, files="weights", exit_code=0, **variables):
        env = {"HF_ENDPOINT": url(hub.front), "HF_HOME": str(tmp_path), **variables}
        result = run_probe({"model": name, "files": files}, env=env, cwd=tmp_path)
        assert result.returncode == exit_code, result.stderr
        return result.stderr if exit_code else Path(json.loads(result.stdout))

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_huggingface_hub_reads_our_cache(resolve, hub, tmp_path):
    folder, cache = resolve(), tmp_path / "hub"
    assert contents(folder) == hub.files
    for name in hub.files:
        assert hf_hub_download(NAME, name, cache_dir=cache, endpoint=url(hub.front)) == str(folder / name)
    assert len(hub.downloads) == len(hub.files)
    assert try_to_load_from_cache(NAME, "model.safetensors", cache) is _CACHED_NO_EXIST
    scan = scan_cache_dir(cache)
    assert not scan.warnings
    assert [(repo.repo_id, repo.nb_files, list(repo.refs)) for repo in scan.repos] == [(NAME, 5, ["main"])]


def test_we_read_the_cache_of_huggingface_hub(resolve, hub, tmp_path):
    for name in hub.files:
        hf_hub_download(NAME, name, cache_dir=tmp_path / "theirs", endpoint=url(hub.front))
    for offline in ("1", "0"):
        assert contents(resolve(HF_HUB_CACHE=str(tmp_path / "theirs"), HF_HUB_OFFLINE=offline)) == hub.files
    assert len(hub.downloads) == len(hub.files)


def test_fetches_no_more_than_asked(resolve):
    assert set(contents(resolve(files="config"))) == {"config.json"}
    assert set(contents(resolve(files="tokenizer"))) == {"config.json", "tokenizer.json"}
    assert "the cache has no safetensors weights" in resolve(exit_code=2, HF_HUB_OFFLINE="1")


def test_revisions(resolve, hub):
    first = resolve()
    assert resolve(f"{NAME}@refs/pr/1") == first
    hub.commit, hub.files["config.json"], hub.downloads = "b" * 40, b"{ }", []
    assert contents(resolve()) == hub.files
    assert hub.downloads == [("config.json", 0)]
    assert resolve(f"{NAME}@{'a' * 40}") == first
    assert resolve(HF_HUB_OFFLINE="1").name == "b" * 40


def test_follows_a_renamed_model(resolve, hub):
    assert contents(resolve("old/name")) == hub.files


def test_falls_back_to_the_cache(resolve, hub):
    folder = resolve()
    hub.failure = 503
    assert resolve() == folder
    hub.close()
    assert resolve() == folder
    assert "cannot be fetched" in resolve("owner/other", exit_code=1)
    assert "no such folder" in resolve("hub/mistyped", exit_code=2)


def test_the_token_reaches_only_the_hub(resolve, hub, tmp_path):
    hub.token = "made-up"
    assert "HF_TOKEN" in resolve(exit_code=2)
    resolve(files="config", HF_TOKEN="made-up")
    (tmp_path / "token").write_text("made-up\n")
    assert contents(resolve()) == hub.files
    assert hub.storage_tokens == [None, None]


@pytest.mark.parametrize("name", ["owner/other", f"{NAME}@nope", f"{NAME}@../x", "./gone", "/no/such", "a/b/c", ""])
def test_unknown_names(resolve, tmp_path, name):
    assert "no such folder" in resolve(name, exit_code=2)
    assert not list(tmp_path.iterdir())


def test_folders_and_files(resolve, tmp_path):
    (tmp_path / NAME).mkdir(parents=True)
    (tmp_path / "file").touch()
    assert resolve() == Path(NAME)
    assert "is a file" in resolve("file", exit_code=2)


def test_a_cache_that_cannot_be_written(resolve, tmp_path):
    (tmp_path / "hub").touch()
    message = resolve(exit_code=1)
    assert f"cannot create {tmp_path / 'hub'}" in message
    assert "no such folder" not in message


def test_bad_weights(resolve, hub):
    hub.files[INDEX] = b'{"weight_map": {"w": "../outside"}}'
    assert "bad shard name" in resolve(exit_code=2)
    hub.commit = "b" * 40
    del hub.files[INDEX]
    assert "has no safetensors weights" in resolve(exit_code=2)


@pytest.mark.parametrize("name", ["config.json", "model-2.safetensors"])
def test_a_corrupt_download_is_not_kept(resolve, hub, name):
    hub.damage = lambda other, data: data[::-1] if other == name else data
    assert "hash" in resolve(exit_code=1)
    hub.damage = lambda _, data: data
    assert contents(resolve()) == hub.files


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_a_cut_download_goes_on(resolve, hub, serves_ranges):
    cuts = iter([60_000])
    hub.serves_ranges = serves_ranges
    hub.damage = lambda name, data: data[: next(cuts, None)] if name == "model-1.safetensors" else data
    assert contents(resolve()) == hub.files
    assert (("model-1.safetensors", 60_000) in hub.downloads) == serves_ranges


def test_processes_share_one_download(resolve, hub):
    with ThreadPoolExecutor(4) as pool:
        folders = list(pool.map(lambda _: resolve(), range(4)))
    assert all(contents(folder) == hub.files for folder in folders)
    assert len(hub.downloads) == len(hub.files)
