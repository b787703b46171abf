"""The package in python/, against a real service."""

import asyncio
import inspect
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import baton
import pytest

from tests.sandbox.service import ROOT, Service, greeter, greeting, wait_until

MIB = 1 << 20


@pytest.fixture(scope="module")
def service(programs, tmp_path_factory):
    with Service(programs, tmp_path_factory.mktemp("service")) as service:
        yield service


class Awaited:
    """An object of the asynchronous API, driven like its blocking twin, so that one test covers both."""

    def __init__(self, runner, target):
        self.runner, self.target = runner, target

    def wrap(self, value):
        if inspect.iscoroutine(value):
            return self.wrap(self.runner.run(value))
        if inspect.ismethod(value):
            return lambda *arguments, **options: self.wrap(value(*arguments, **options))
        if isinstance(value, list):
            return [self.wrap(item) for item in value]
        return Awaited(self.runner, value) if type(value).__name__.startswith("Async") else value

    def __getattr__(self, name):
        return self.wrap(getattr(self.target, name))

    def __enter__(self):
        return self.wrap(self.target.__aenter__())

    def __exit__(self, *details):
        return self.wrap(self.target.__aexit__(*details))

    def __iter__(self):
        async def step():
            return await anext(items, None)

        items = aiter(self.target)
        return iter(lambda: self.runner.run(step()), None)


@pytest.fixture(params=["blocking", "async"])
def connect(request):
    with asyncio.Runner() as runner:
        if request.param == "blocking":
            yield baton.Client
        else:
            yield lambda *arguments, **options: Awaited(runner, baton.AsyncClient(*arguments, **options))


@pytest.fixture
def client(connect, service):
    with connect(service.url, service.key) as client:
        yield client
        assert client.list() == []


@pytest.fixture(params=["container", "fncall"])
def sandbox(request, client):
    with client.create(backend=request.param) as sandbox:
        yield sandbox


def test_the_twins_have_the_same_methods():
    def methods(kind):
        public = (name for name in vars(kind) if not name.startswith("_"))
        return {name: inspect.signature(getattr(kind, name)) for name in public}

    for name in ["Client", "Sandbox", "Files", "Process", "Watch"]:
        assert methods(getattr(baton, name)) == methods(getattr(baton, f"Async{name}"))
    assert inspect.signature(baton.Client) == inspect.signature(baton.AsyncClient)


def test_the_shell(sandbox):
    sandbox.run("cd /tmp; kept=yes")
    result = sandbox.run(r"echo $kept $PWD; printf '\377' >&2; (exit 3)")
    assert (result.exit_code, result.output, result.text) == (3, b"yes /tmp\n\xff", "yes /tmp\n\ufffd")
    assert sandbox.run("sleep 600", timeout=0.05).timed_out
    assert sandbox.run("head -c 3000 /dev/zero", max_output=1000).omitted_bytes == 2000
    assert len(sandbox.run("head -c 6000000 /dev/zero", max_output=8 * MIB).output) == 6_000_000


def test_processes(sandbox):
    process = sandbox.start('echo "$A" $PWD; cat; echo bad >&2; exit 4', env={"A": "a b"}, cwd="/tmp", stdin=True)
    assert process.read() == baton.Output("stdout", b"a b /tmp\n")
    process.send("typed")
    process.close_stdin()
    assert process.wait() == process.wait() == baton.ProcessResult(4, b"typed", b"bad\n", timed_out=False)
    assert sandbox.start(["sleep", "600"], timeout=0.05).wait().timed_out
    with pytest.raises(baton.InvalidRequest):
        sandbox.start(["no-such-program"])

    with sandbox.start(["wc", "-c"], stdin=True) as process:
        process.send(bytes(3 * MIB))
        process.close_stdin()
        assert b"".join(output.data for output in process) == b"%d\n" % (3 * MIB)

    with sandbox.start(["sleep", "600"]) as process:
        process.detach()
        with pytest.raises(baton.InvalidRequest, match="detached"):
            process.wait()
        assert sandbox.processes() == [baton.ProcessInfo(process.pid, ("sleep", "600"))]
        again = sandbox.attach(process.pid)
        again.kill(signal.SIGTERM)
        assert again.wait().exit_code == 128 + signal.SIGTERM
    with sandbox.start(["sleep", "600"]):
        pass
    wait_until(lambda: sandbox.processes() == [])
    with pytest.raises(baton.ProcessNotFound):
        sandbox.attach(process.pid)


def test_a_terminal(sandbox):
    with sandbox.start("stty size; read; stty size", terminal=baton.Terminal(100, 30)) as process:
        first = process.read()
        process.resize(baton.Terminal(50, 10))
        process.send("\n")
        assert (first.stream, first.data + process.wait().stdout) == ("terminal", b"30 100\r\n\r\n10 50\r\n")


def test_files(sandbox):
    files = sandbox.files
    for size in [0, 1, MIB, 5 * MIB + 1]:
        content = random.Random(size).randbytes(size)
        assert files.write("a/b", content).size == size
        assert files.read("/workspace/a/b") == content
    odd = os.fsdecode(b"\xff \xc3\xa9")
    files.write(odd, "é")
    assert files.move(odd, f"c/{odd}").path == f"/workspace/c/{odd}"
    assert files.read_text(f"c/{odd}") == sandbox.run("cat c/*").text == "é"
    sandbox.run("ln -s a link")
    assert (files.stat("link").kind, files.stat("link").link_target) == ("folder", "a")
    files.remove("c")
    assert (files.exists("c"), files.exists("a")) == (False, True)
    assert sorted(file.path for file in files.list()) == ["/workspace/a", "/workspace/link"]
    with files.watch("a") as watch:
        files.make_folder("a/new")
        assert next(iter(watch)) == baton.FileEvent("created", "new")
    assert watch.read() is None
    with pytest.raises(FileNotFoundError):
        files.read("absent")
    with pytest.raises(FileExistsError):
        files.make_folder("a")


def test_pause_fork_and_reconnect(client, sandbox):
    sandbox.run("echo parent >file; kept=yes")
    sandbox.pause()
    first, second = sandbox.fork(2)
    with first, second:
        assert client.get(sandbox.id).info().state == "paused"
        assert first.info().backend == sandbox.info().backend
        first.run("echo first >>file")
        assert (first.run("cat file").text, second.run("cat file; echo $kept").text) == (
            "parent\nfirst\n",
            "parent\n\n",
        )
        image = first.snapshot()
    assert client.run("cat file", image=image).text == "parent\nfirst\n"
    sandbox.resume()
    assert sandbox.info().state == "running"
    assert client.get(sandbox.id).run("echo $kept").text == "yes\n"
    for call in [
        lambda: client.get(first.id),
        first.pause,
        lambda: first.run("true"),
        lambda: first.files.read("file"),
    ]:
        with pytest.raises(baton.SandboxNotFound):
            call()


def test_options(client):
    limits = baton.Limits(memory=256 * MIB, disk=MIB, pids=50, cpus=0.5)
    options = {"env": {"A": "1"}, "files": {"a": "2", "/b": b"3"}, "labels": {"task": "x", "group": "y"}}
    with (
        client.create(limits=limits, cpu_class="latency_sensitive", **options) as sandbox,
        client.create(idle_pause=0.01) as idle,
    ):
        assert sandbox.run("printf $A; cat a /b").text == "123"
        (info,) = client.list(labels={"task": "x"})
        assert (info.id, info.limits, info.cpu_class) == (sandbox.id, limits, "latency_sensitive")
        assert (info.network, info.ends) == (None, None)
        with pytest.raises(baton.FileError):
            sandbox.files.write("large", bytes(2 * MIB))
        with pytest.raises(baton.InvalidRequest, match="without a network"):
            sandbox.set_network(baton.Network())
        wait_until(lambda: idle.info().state == "idle")
        assert idle.run("echo awake").text == "awake\n"
        sandbox.set_lifetime(600)
        assert sandbox.info().ends > info.created
        sandbox.set_lifetime(None)
        assert sandbox.info().ends is None


def test_the_network_can_be_opened_and_closed(client):
    with greeter() as port, client.create(network=baton.Network()) as sandbox:
        for network in [baton.Network(), baton.Network(allow=(f"127.0.0.1:{port}",)), baton.Network()]:
            sandbox.set_network(network)
            assert sandbox.info().network == network
            assert sandbox.run(greeting(port)).text == ("hello\n" if network.allow else "")


def test_calls(client):
    code = "import sys; print(input(), open('in').read()); open('out', 'w').write('x'); sys.exit('bad')"
    result = client.call(code, stdin="typed", files={"in": "given"}, fetch=["out", "absent"])
    assert (result.stage, result.exit_code, result.stdout, result.stderr) == ("run", 1, b"typed given\n", b"bad\n")
    assert result.files == {"out": b"x"}
    assert client.call("ls in out", language="bash").stdout == b""
    assert client.call("while True: pass", timeout=0.05).timed_out


def test_mistakes_are_named(connect, client, service):
    for options, error, words in [
        ({"imgae": "x"}, TypeError, "no option 'imgae'"),
        ({"layers": "toolkit"}, TypeError, "list of strings"),
        ({"cpu_class": "fast"}, baton.InvalidRequest, "no CPU class"),
        ({"backend": "other"}, baton.InvalidRequest, "no sandbox backend"),
        ({"image": "absent"}, baton.InvalidRequest, "unknown image"),
        ({"limits": baton.Limits(memory=1)}, baton.InvalidRequest, "memory limit"),
    ]:
        with pytest.raises(error, match=words):
            client.create(**options)
    for url in [service.url.replace("http", "ftp"), f"{service.url}/path", "127.0.0.1:port"]:
        with pytest.raises(baton.InvalidRequest):
            connect(url)
    with connect(service.url, "wrong") as stranger, pytest.raises(baton.Unauthenticated):
        stranger.list()
    with pytest.raises(baton.InvalidRequest, match="closed"):
        stranger.list()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(baton.Unavailable, match="is unavailable"):
            connect(f"127.0.0.1:{closed.getsockname()[1]}", patience=0).list()
    with connect(service.url, service.key, owner="other") as other, other.create():
        assert (len(other.list()), client.list()) == (1, [])


def test_a_restart_and_a_full_service(connect, programs, tmp_path):
    def restart():
        with baton.Client(service.url, service.key) as other:
            wait_until(lambda: other.get(id).files.exists("count"))
            service.kill()
            service.start()
            other.get(id).files.write("go", "")

    with Service(programs, tmp_path, "--max-sandboxes", 3) as service:
        client = connect(service.url, service.key, patience=60)
        with ThreadPoolExecutor() as pool, client, client.create() as sandbox:
            id = sandbox.id
            restarted = pool.submit(restart)
            assert sandbox.run("echo x >>count; until [ -e go ]; do sleep 0.01; done; cat count").text == "x\n"
            restarted.result()
            with pytest.raises(baton.OutOfCapacity):
                sandbox.fork(3)
            assert [info.id for info in client.list()] == [id]


def test_waiting_in_an_event_loop(service):
    async def main():
        with baton.Client(service.url, service.key) as blocking:
            assert blocking.run("echo inside").text == "inside\n"
        async with baton.AsyncClient(service.url, service.key) as client, await client.create() as sandbox:
            process = await sandbox.start("echo before; read; echo after", stdin=True)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(process.wait(), 0.2)
            waiting = asyncio.ensure_future(process.wait())
            await process.send("\n")
            assert (await waiting).stdout == b"before\nafter\n"

    asyncio.run(main())


def test_it_shares_a_process_with_a_trainer(service):
    program = """import torch._dynamo, transformers, baton
with baton.Client() as client, client.create() as sandbox:
    print(sandbox.run("exit 7").exit_code)"""
    environment = {"PYTHONPATH": str(ROOT / "python"), "BATON_URL": service.url, "BATON_API_KEY": service.key}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, timeout=120) == b"7\n"


def test_the_wheel_runs_the_examples_of_the_manual(service, tmp_path):
    def build(kind, folder):
        code = f"from setuptools import build_meta; build_meta.build_{kind}({str(tmp_path / kind)!r})"
        subprocess.run([sys.executable, "-c", code], cwd=folder, check=True, capture_output=True)
        return next((tmp_path / kind).iterdir())

    for folder in ["python", "proto"]:
        shutil.copytree(ROOT / folder, tmp_path / "checkout" / folder, ignore=shutil.ignore_patterns("build", "*-info"))
    with tarfile.open(build("sdist", tmp_path / "checkout/python")) as archive:
        archive.extractall(tmp_path / "source", filter="data")
    with zipfile.ZipFile(build("wheel", next((tmp_path / "source").iterdir()))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert (tmp_path / "site/baton/py.typed").exists()

    manual = (ROOT / "docs/python.md").read_text().partition("## Sandboxes")[2]
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert len(examples) == 4
    program = "\n".join(["import sys; sys.modules['grpc_tools'] = None", *examples])
    environment = {"PYTHONPATH": str(tmp_path / "site"), "BATON_URL": service.url, "BATON_API_KEY": service.key}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True, timeout=120)


@pytest.mark.slow
def test_the_types_reach_a_users_program(tmp_path):
    (tmp_path / "program.py").write_text(
        "import baton\n"
        "with baton.Client() as client, client.create(image='x') as sandbox:\n"
        "    code: int = sandbox.fork(2)[0].start('true').wait().exit_code\n"
        "    text: str = sandbox.files.read('a')\n"
        "    client.create(imgae='x')\n"
        "    sandbox.run('true', timeout='1')\n"
    )
    argv = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    environment = os.environ | {"MYPYPATH": str(ROOT / "python")}
    report = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    assert re.findall(r"^program.py:(\d+): error", report, re.MULTILINE) == ["4", "5", "6"], report
