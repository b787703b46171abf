"""SandboxFiles."""

import random
import threading

import pytest

from tests.sandbox.service import Service, protocol, refusal, wait_until
from tests.sandbox.sessions import MIB, Box

FILE, FOLDER, OTHER = range(3)


@pytest.fixture(scope="module")
def service(programs, tmp_path_factory):
    with Service(programs, tmp_path_factory.mktemp("files")) as service:
        yield service


@pytest.fixture
def box(service):
    with Box(service, limits={"disk_bytes": 16 * MIB}) as box:
        yield box


def listed(box, path, depth=0):
    return [info.path.decode() for info in box.files.List(folder=box.file(path), depth=depth).files]


def move(box, source, destination):
    return box.files.Move(source=box.file(source), destination=destination.encode())


def test_what_is_written_is_read(box):
    generator = random.Random(1)
    for size in [0, 1, 65536, 65537, 5 * MIB, 3]:
        content = generator.randbytes(size)
        cut = generator.randint(0, size)
        info = box.write(b"./a//b/\xff\n", content[:cut], b"", content[cut:])
        assert (info.path, info.kind, info.size, info.mode) == (b"/workspace/a/b/\xff\n", FILE, size, 0o644)
        assert box.read(info.path) == content
    box.run("printf old >run; chmod 750 run; ln -s run link")
    assert box.write("link", b"new").link_target == b"run"
    assert box.run("stat -c %a run; cat run").output == b"750\nnew"


def test_folders(box):
    assert box.files.MakeFolder(**box.file("a/b/")).kind == FOLDER
    assert refusal(box.files.MakeFolder, **box.file("a")).startswith("ALREADY_EXISTS")
    box.run("touch -d @1000 a/b/c; ln -s .. a/up; ln -s nowhere a/dangling")
    assert listed(box, "") == ["/workspace/a"]
    assert listed(box, "a", 9) == ["/workspace/a/" + name for name in ["b", "b/c", "dangling", "up"]]
    assert [box.files.Stat(**box.file(path)).kind for path in ("a/up", "a/dangling")] == [FOLDER, OTHER]
    assert move(box, "a/b", "new/place").path == b"/workspace/new/place"
    assert box.files.Stat(**box.file("new/place/c")).mtime_nanos == 1000 * 10**9
    for _ in range(2):
        box.files.Remove(**box.file("a"))
    assert listed(box, ".") == ["/workspace/new"]


def test_moving_what_cannot_be_renamed(box):
    describe = "cd {} && find . -printf '%p %y %m %l\n' | sort && find . -type f | sort | xargs cat | cksum"
    before = box.run(describe.format("/usr/share/git-core")).output
    move(box, "/usr/share/git-core", "moved")
    move(box, "moved", "/dev/shm/moved")
    assert box.run(describe.format("/dev/shm/moved")).output == before != b""
    assert listed(box, "") == [] and box.run("test -e /usr/share/git-core").exit_code == 1


def test_errors(box):
    box.run("mkfifo fifo; ln -s /dev/zero zero; ln -s loop loop; touch file locked; chmod 0 locked; mkdir -p full/a")
    for path, expected in {
        "gone": 'NOT_FOUND: no file "/workspace/gone"',
        "file/below": "NOT_FOUND: no file",
        "full": "INVALID_ARGUMENT",
        "fifo": "INVALID_ARGUMENT",
        "zero": "INVALID_ARGUMENT",
        "loop": "INVALID_ARGUMENT",
        "a\0b": "INVALID_ARGUMENT",
        "a/" * 3000: "INVALID_ARGUMENT",
        "locked": "PERMISSION_DENIED",
        "/proc/self/maps": "PERMISSION_DENIED",
        "/proc/1/root/etc/passwd": "PERMISSION_DENIED",
    }.items():
        assert refusal(box.read, path=path).startswith(expected), path
        if not expected.startswith("NOT_FOUND"):
            assert refusal(box.write, path=path).startswith(expected), path
    assert refusal(listed, box=box, path="file").startswith("INVALID_ARGUMENT")
    assert refusal(listed, box=box, path="gone").startswith("NOT_FOUND: no file")
    assert refusal(move, box=box, source="gone", destination="new/a").startswith("NOT_FOUND: no file")
    assert refusal(move, box=box, source="/usr/share/git-core", destination="full").startswith("ALREADY_EXISTS")
    assert refusal(box.files.Remove, **box.file("")) == "INVALID_ARGUMENT: the path is empty"
    assert [path.split("/")[-1] for path in listed(box, "")] == ["fifo", "file", "full", "locked", "loop", "zero"]


def test_links_stay_inside(box, tmp_path):
    (tmp_path / "secret").write_text("host")
    box.run(f"ln -s {tmp_path} absolute; ln -s ../../../..{tmp_path} relative")
    for path in ["absolute/secret", "relative/secret", f"../../..{tmp_path}/secret"]:
        assert refusal(box.read, path=path).startswith("NOT_FOUND")
    box.write(f"../../..{tmp_path}/secret", b"inside")
    assert (box.read("absolute/secret"), (tmp_path / "secret").read_text()) == (b"inside", "host")


def test_a_failed_write_leaves_nothing(box):
    assert refusal(lambda: box.write("big", *[bytes(MIB)] * 40)).startswith("RESOURCE_EXHAUSTED")
    assert listed(box, "") == []
    abandoned = threading.Event()

    def pieces():
        yield protocol().WriteFileRequest(file=box.file("half"), content=b"x")
        abandoned.wait()

    files = box.files
    call = files.stub.Write.future(pieces(), metadata=files.metadata)
    wait_until(lambda: listed(box, ""))
    call.cancel()
    abandoned.set()
    wait_until(lambda: not listed(box, ""))
    assert box.write("fits", bytes(15 * MIB)).size == 15 * MIB


def test_watch(box):
    box.run("mkdir -p top/old")
    flat, deep = [box.files.Watch(folder=box.file("top"), recursive=recursive) for recursive in (False, True)]

    def expect(events, *expected):
        seen = [next(events) for _ in expected]
        assert [f"{event.Kind.Name(event.kind)} {event.name.decode()}".strip() for event in seen] == list(expected)

    for events in (flat, deep):
        expect(events, "STARTED")
    box.run("cd top; echo >old/a; mv old new")
    expect(deep, "CREATED old/a", "WRITTEN old/a", "RENAMED old", "CREATED new")
    expect(flat, "RENAMED old", "CREATED new")
    box.run("cd top; chmod 600 new/a; rm -r new")
    expect(deep, "MODE_CHANGED new/a", "REMOVED new/a", "REMOVED new")
    expect(flat, "REMOVED new")
    flat.cancel()
    wait_until(lambda: box.run("pgrep -c baton-session").output == b"2\n")
    box.run("rmdir top")
    assert refusal(lambda: next(deep)).startswith("NOT_FOUND: no file")
