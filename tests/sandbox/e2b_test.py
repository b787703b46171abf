"""E2B's official SDK, unchanged, against `baton sandbox serve`."""

import asyncio
import datetime
import io
import random
import socket
import urllib.parse

import pytest

from tests.sandbox.clients import KEY, call, client, wait_until
from tests.sandbox.service import Service


@pytest.fixture(scope="module")
def service(programs, tmp_path_factory):
    with Service(programs, tmp_path_factory.mktemp("e2b"), key=KEY) as service:
        yield service


@pytest.fixture(scope="module")
def e2b(service):
    with client("e2b", service) as module:
        yield module


@pytest.fixture
def sandbox(e2b):
    with e2b.Sandbox.create() as sandbox:
        yield sandbox


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.datetime.now(datetime.UTC)).total_seconds()


def test_commands_have_their_streams_folder_variables_and_exit_code(e2b):
    with e2b.Sandbox.create(envs={"A": "sandbox", "B": "sandbox"}) as sandbox:
        result = sandbox.commands.run("echo $A $B $PWD ~; echo é >&2", envs={"B": "command"})
        assert (result.stdout, result.stderr, result.exit_code) == ("sandbox command /home/user /home/user\n", "é\n", 0)
        assert sandbox.commands.run("echo $PWD ~", user="root").stdout == "/root /root\n"
        assert sandbox.commands.run("pwd", user="anyone", cwd="/tmp").stdout == "/tmp\n"
        with pytest.raises(e2b.CommandExitException) as failure:
            sandbox.commands.run("echo before; exit 7")
        assert (failure.value.exit_code, failure.value.stdout) == (7, "before\n")
        with pytest.raises(e2b.InvalidArgumentException, match="absent"):
            sandbox.commands.run("true", cwd="/absent")
        assert sandbox.commands.run("seq 500000").stdout.split() == [str(n + 1) for n in range(500000)]
        sandbox.files.remove("/home/user")
        assert sandbox.commands.run("pwd").stdout == "/\n"


def test_output_streams_while_the_command_waits_for_input(e2b, sandbox):
    command = sandbox.commands.run("echo ready; cat", background=True, stdin=True)
    assert next(iter(command)) == ("ready\n", None, None)
    command.send_stdin("one ")
    sandbox.commands.stream_input(command.pid, ["two ", b"three"])
    command.close_stdin()
    assert command.wait().stdout == "ready\none two three"
    assert sandbox.commands.run("cat").stdout == ""

    counter = sandbox.commands.run("wc -c", background=True, stdin=True)
    counter.send_stdin(bytes(5_000_000))
    counter.close_stdin()
    assert counter.wait().stdout == "5000000\n"


def test_background_commands_are_listed_joined_and_killed(e2b, sandbox):
    command = sandbox.commands.run("read line; echo got $line", background=True, stdin=True, envs={"A": "1"})
    command.disconnect()
    [listed] = sandbox.commands.list()
    assert (listed.pid, listed.cmd, listed.envs) == (command.pid, "/bin/bash", {"A": "1"})
    joined = e2b.Sandbox.connect(sandbox.sandbox_id).commands.connect(command.pid)
    joined.send_stdin("it\n")
    assert joined.wait().stdout == "got it\n"

    sleeper = sandbox.commands.run("sleep 1000", background=True)
    assert sleeper.kill()
    with pytest.raises(e2b.CommandExitException) as failure:
        sleeper.wait()
    assert (failure.value.exit_code, failure.value.error) == (-1, "signal: killed")
    assert not sleeper.kill()
    with pytest.raises(e2b.NotFoundException):
        sandbox.commands.connect(sleeper.pid)


def test_a_timeout_kills_the_command_but_only_ends_a_connection_to_it(e2b, sandbox):
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.run("sleep 1000", timeout=0.3)
    wait_until(lambda: not sandbox.commands.list())
    sleeper = sandbox.commands.run("sleep 1000", background=True, timeout=0)
    with pytest.raises(e2b.TimeoutException):
        sandbox.commands.connect(sleeper.pid, timeout=0.2).wait()
    assert [process.pid for process in sandbox.commands.list()] == [sleeper.pid]


def test_a_terminal_has_a_size_and_takes_keys(e2b, sandbox):
    terminal = sandbox.pty.create(e2b.PtySize(rows=30, cols=100))
    events, shown = iter(terminal), b""
    sandbox.pty.send_stdin(terminal.pid, b"stty size\n")
    while b"30 100" not in shown:
        shown += next(events)[2]
    sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=11, cols=77))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit 3\n")
    pieces = []
    with pytest.raises(e2b.CommandExitException) as failure:
        terminal.wait(on_pty=pieces.append)
    assert failure.value.exit_code == 3
    assert b"11 77" in b"".join(pieces)


@pytest.mark.parametrize("options", [{}, {"use_octet_stream": True}, {"gzip": True}])
def test_files_keep_their_bytes(sandbox, options):
    noise = random.Random(1).randbytes(3_000_000) + bytes(1_000_000)
    for content in (b"", b"\r\n--", noise):
        assert sandbox.files.write("a/b c&%41+é.bin", content, **options).path == "/home/user/a/b c&%41+é.bin"
        assert sandbox.files.read("~/a/b c&%41+é.bin", format="bytes", gzip=True) == content
    sandbox.files.write("/tmp/streamed", io.BytesIO(noise), **options)
    assert b"".join(sandbox.files.read("/tmp/streamed", format="stream")) == noise


def test_files_are_described_moved_and_removed(e2b, sandbox):
    names = ["d/a;b=c%20.txt", "d/back\\slash", "d/e/f"]
    written = sandbox.files.write_files([{"path": name, "data": name} for name in names])
    assert [file.path for file in written] == [f"/home/user/{name}" for name in names]
    assert [sandbox.files.read(name) for name in names] == names
    sandbox.commands.run("ln -s e d/link; chmod 640 d/e/f; touch -d @1000000000.5 d/e/f")
    kinds = {entry.name: entry.type.value for entry in sandbox.files.list("d")}
    assert kinds == {"a;b=c%20.txt": "file", "back\\slash": "file", "e": "dir", "link": "symlink"}
    assert "/home/user/d/e/f" in [entry.path for entry in sandbox.files.list("d", depth=2)]
    info = sandbox.files.get_info("d/e/f")
    assert (info.size, info.mode, info.permissions, info.owner) == (5, 0o640, "-rw-r-----", "user")
    assert info.modified_time.timestamp() == 1000000000.5

    assert [sandbox.files.make_dir("x/y") for _ in range(2)] == [True, False]
    assert sandbox.files.rename("d/e/f", "x/y/g").path == "/home/user/x/y/g"
    sandbox.files.remove("d")
    assert (sandbox.files.exists("d"), sandbox.files.exists("x/y/g")) == (False, True)
    for use in (sandbox.files.read, sandbox.files.get_info, sandbox.files.list):
        with pytest.raises(e2b.FileNotFoundException):
            use("d")
    with pytest.raises(e2b.InvalidArgumentException):
        sandbox.files.read("x")


def test_a_full_disk_is_reported(e2b):
    with e2b.Sandbox.create(memory_mb=64) as sandbox:
        assert sandbox.get_info().memory_mb == 64
        with pytest.raises(e2b.NotEnoughSpaceException):
            sandbox.files.write("big", bytes(60 << 20), gzip=True)
        sandbox.files.remove("big")
        assert sandbox.commands.run("echo alive").stdout == "alive\n"


def test_a_watcher_reports_changes(e2b, sandbox):
    sandbox.files.make_dir("w/inner")
    watcher = sandbox.files.watch_dir("w", recursive=True)
    sandbox.commands.run("echo >w/inner/f; rm w/inner/f")
    seen = []

    def has_seen_removal():
        seen.extend((event.name, event.type.value) for event in watcher.get_new_events())
        return ("inner/f", "remove") in seen

    wait_until(has_seen_removal)
    assert seen == [("inner/f", kind) for kind in ("create", "write", "remove")]
    sandbox.files.remove("w")
    sandbox.files.watch_dir("/tmp").stop()
    assert "inner" in [event.name for event in wait_until(watcher.get_new_events)]
    watcher.stop()
    with pytest.raises(e2b.FileNotFoundException):
        sandbox.files.watch_dir("absent")


def test_a_signed_url_is_good_for_one_file_and_one_direction(service, sandbox):
    def use(method, url, body=None):
        parts = urllib.parse.urlsplit(url)
        assert url.startswith(service.url)
        return call(service, method, f"{parts.path}?{parts.query}", body, headers={})

    assert use("POST", sandbox.upload_url("f", use_signature_expiration=600), b"signed")[0] == 200
    assert use("GET", sandbox.download_url("f")) == (200, b"signed")
    assert use("POST", sandbox.download_url("f"), b"other")[0] == 401
    assert use("GET", sandbox.download_url("f").replace("path=f", "path=g"))[0] == 401
    assert use("GET", sandbox.download_url("f", use_signature_expiration=-5))[0] == 401


def test_pausing_keeps_a_running_process(e2b, sandbox):
    command = sandbox.commands.run("n=41; echo ready; read; echo $((n + 1))", background=True, stdin=True, timeout=0)
    assert next(iter(command))[0] == "ready\n"
    assert [sandbox.pause(), sandbox.pause()] == [True, False]
    assert not sandbox.is_running()
    with pytest.raises(e2b.SandboxNotRunningException, match="paused"):
        sandbox.commands.run("true")
    assert sandbox.get_info().state == "paused"

    resumed = e2b.Sandbox.connect(sandbox.sandbox_id, timeout=1000)
    assert resumed.is_running() and 900 < seconds_left(resumed) <= 1000
    joined = resumed.commands.connect(command.pid)
    joined.send_stdin("\n")
    assert joined.wait().stdout == "42\n"


def test_a_timeout_kills_or_pauses_the_sandbox(e2b, sandbox):
    sandbox.connect(timeout=5)
    assert 200 < seconds_left(sandbox) <= 300
    sleeper = sandbox.commands.run("sleep 1000", background=True)
    sandbox.set_timeout(0)
    with pytest.raises(e2b.SandboxNotRunningException):
        sleeper.wait()
    assert not sandbox.is_running() and not sandbox.kill()
    with pytest.raises(e2b.SandboxNotFoundException):
        e2b.Sandbox.connect(sandbox.sandbox_id)

    with e2b.Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as resuming:
        resuming.files.write("f", "kept")
        resuming.set_timeout(0)
        wait_until(lambda: resuming.get_info().state == "paused")
        assert resuming.files.read("f") == "kept"
        assert resuming.get_info().state == "running" and seconds_left(resuming) > 200


@pytest.mark.parametrize("paused", [False, True])
def test_forks_have_the_files_and_settings_and_then_go_their_own_way(e2b, paused):
    with e2b.Sandbox.create(envs={"A": "1"}, metadata={"task": "t"}, allow_internet_access=False) as parent:
        parent.commands.run("echo parent >f; rm /usr/bin/yes")
        parent.commands.run("sleep 1000", background=True)
        if paused:
            parent.pause()
        first, second = parent.fork(count=2, timeout=1000)
        assert parent.get_info().state == ("paused" if paused else "running")
        with first, second:
            first.files.write("f", "first")
            assert second.commands.run("cat f; echo $A; test ! -e /usr/bin/yes").stdout == "parent\n1\n"
            assert not second.commands.list() and seconds_left(second) > 900
            assert (second.get_info().metadata, second.get_info().allow_internet_access) == ({"task": "t"}, False)
            [grandchild] = first.fork()
            with grandchild:
                assert (grandchild.files.read("f"), parent.connect().files.read("f")) == ("first", "parent\n")


@pytest.mark.parametrize("name", [None, pytest.param("kept", marks=pytest.mark.slow)])
def test_a_snapshot_is_a_template(e2b, sandbox, name):
    sandbox.files.write("f", "stored")
    snapshot = sandbox.create_snapshot(name, request_timeout=600)
    sandbox.kill()
    with e2b.Sandbox.create(snapshot.snapshot_id, request_timeout=600) as restored:
        assert (restored.files.read("f"), restored.get_info().template_id) == ("stored", snapshot.snapshot_id)


def test_the_network_can_be_opened_and_closed(e2b):
    with socket.create_server(("127.0.0.1", 0)) as server, e2b.Sandbox.create(allow_internet_access=False) as sandbox:
        port = server.getsockname()[1]

        def reaches():
            return sandbox.commands.run(f"(echo hi >/dev/tcp/127.0.0.1/{port}); echo $?").stdout == "0\n"

        assert not reaches()
        rules = {"allow_out": [f"127.0.0.1:{port}"], "deny_out": [e2b.ALL_TRAFFIC]}
        sandbox.update_network(rules)
        assert reaches() and sandbox.get_info().network == rules
        with server.accept()[0] as connection:
            assert connection.recv(9) == b"hi\n"
        sandbox.update_network({})
        assert sandbox.get_info().allow_internet_access and not reaches()


def test_lists_are_filtered_and_paged(e2b):
    metadata = {"a b&=%41": "é+ /%", "list": "test"}
    sandboxes = [e2b.Sandbox.create(metadata=metadata | {"n": str(n)}) for n in range(5)]
    ids = [sandbox.sandbox_id for sandbox in sandboxes]
    sandboxes[1].pause()

    def pages(order=None, **query):
        paginator = e2b.Sandbox.list(e2b.SandboxQuery(**{"metadata": metadata} | query), limit=2, order=order)
        while paginator.has_next:
            yield [info.sandbox_id for info in paginator.next_items()]

    assert list(pages("asc")) == [ids[:2], ids[2:4], ids[4:]]
    assert sum(pages(), []) == ids[::-1]
    assert list(pages(state=[e2b.SandboxState.PAUSED])) == [[ids[1]]]
    assert list(pages(metadata=metadata | {"n": "3"}, template="base")) == [[ids[3]]]
    assert list(pages(started_after=sandboxes[4].get_info().started_at)) == [[ids[4]]]
    assert list(pages(template="other")) == [[]]
    assert sum(e2b.Sandbox.kill(id) for page in pages() for id in page) == 5


def test_creation_is_repeatable_and_refuses_what_it_cannot_do(e2b):
    with e2b.Sandbox.create(idempotency_key="once") as sandbox:
        assert e2b.Sandbox.create(idempotency_key="once").sandbox_id == sandbox.sandbox_id
    with pytest.raises(e2b.AuthenticationException):
        e2b.Sandbox.create(api_key="e2b_00")
    with pytest.raises(e2b.SandboxException, match='unknown image "absent"'):
        e2b.Sandbox.create("absent")
    with pytest.raises(e2b.SandboxException, match="egressProxy is not supported"):
        e2b.Sandbox.create(network={"egress_proxy": {"address": "localhost:1"}})


def test_the_async_sdk(e2b):
    async def use():
        async with await e2b.AsyncSandbox.create() as sandbox:
            results = await asyncio.gather(*(sandbox.commands.run(f"echo {n}") for n in range(20)))
            assert [int(result.stdout) for result in results] == list(range(20))
            with pytest.raises(e2b.TimeoutException):
                await sandbox.commands.run("sleep 1000", timeout=0.2)

            changes = asyncio.Queue()
            watcher = await sandbox.files.watch_dir(".", changes.put_nowait)
            await sandbox.files.write("f", "text", gzip=True)
            while (await changes.get()).name != "f":
                pass
            await watcher.stop()

            shown = []
            terminal = await sandbox.pty.create(e2b.PtySize(rows=20, cols=90), shown.append)
            await sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
            await terminal.wait()
            assert b"20 90" in b"".join(shown)

            lines = asyncio.Queue()
            command = await sandbox.commands.run("cat", background=True, stdin=True, on_stdout=lines.put_nowait)
            await sandbox.pause()
            [fork] = await sandbox.fork()
            assert await fork.files.read("f") == "text" and await fork.kill()
            resumed = await e2b.AsyncSandbox.connect(sandbox.sandbox_id)
            await resumed.commands.send_stdin(command.pid, "awake")
            assert await lines.get() == "awake"
            assert await command.kill()
            with pytest.raises(e2b.CommandExitException):
                await command.wait()

    asyncio.run(asyncio.wait_for(use(), 120))


def test_sandboxes_tokens_and_processes_outlive_a_killed_service(e2b, service, sandbox):
    sandbox.files.write("f", "kept")
    command = sandbox.commands.run("read line; echo got $line", background=True, stdin=True, timeout=0)
    with e2b.Sandbox.create(metadata={"a": "b"}) as paused:
        paused.pause()
        service.kill()
        service.start()

        assert sandbox.files.read("f") == "kept" and 100 < seconds_left(sandbox) <= 300
        joined = e2b.Sandbox.connect(sandbox.sandbox_id).commands.connect(command.pid)
        joined.send_stdin("it\n")
        assert joined.wait().stdout == "got it\n"
        assert (paused.get_info().state, paused.get_info().metadata) == ("paused", {"a": "b"})

        async def resume():
            resumed = await e2b.AsyncSandbox.connect(paused.sandbox_id)
            return (await resumed.commands.run("echo resumed")).stdout

        assert asyncio.run(resume()) == "resumed\n"
