"""What a layer holds, in each way of loading it."""

import gzip
import inspect
import json
import os
import random
import shlex
import subprocess
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow
import pytest

from tests.sandbox.layers import LOADINGS, Machine, Node, entry, folder, link, needs_root, tar
from tests.sandbox.service import ROOT


@pytest.fixture
def machine(programs, tmp_path):
    return Machine(programs, tmp_path)


def describe(root):
    import hashlib
    import os
    import stat

    tree = {}
    for parent, folders, files in os.walk(root):
        for path in (os.path.join(parent, name) for name in folders + files):
            info = os.lstat(path)
            facts = tree[os.path.relpath(path, root)] = [info.st_mode, info.st_mtime_ns]
            if stat.S_ISLNK(info.st_mode):
                facts.append(os.readlink(path))
            elif stat.S_ISREG(info.st_mode):
                with open(path, "rb") as file:
                    facts += [info.st_nlink, hashlib.sha256(file.read()).hexdigest()]
    return tree


def describe_inside(root):
    program = f"{inspect.getsource(describe)}\nimport json\nprint(json.dumps(describe({root!r})))"
    return f"python -c {shlex.quote(program)}"


@pytest.fixture(scope="module")
def random_tree(tmp_path_factory):
    """Has sizes on each side of a block, a chunk and a pack, and names that sort before "." or are not text."""
    chance = random.Random(int(os.environ.get("BATON_SEED", 1)))
    root = tmp_path_factory.mktemp("tree")
    folders = [root / "data"]
    folders[0].mkdir()
    stems = ["!", "-", "a", "é", "e\u0301", "\udcff", "x y\n", "n" * 250]
    sizes = [0, 1, 4095, 4096, 4097, (96 << 10) - 1, 96 << 10, (96 << 10) + 1]
    files = []
    for index in range(400):
        path = chance.choice(folders[:1] * 8 + folders[:8]) / f"{chance.choice(stems)}{index}"
        kind = chance.random()
        if kind < 0.1:
            path.mkdir(chance.choice([0o700, 0o755, 0o1777]))
            folders.append(path)
        elif kind < 0.2:
            path.symlink_to("/" + "t" * chance.choice([0, 99, 4030, 4031, 4094]))
        elif kind < 0.3 and files:
            os.link(chance.choice(files), path)
        else:
            path.write_bytes(chance.randbytes(sizes[index % 8] if index < 64 else chance.randrange(5000)))
            path.chmod(chance.choice([0o600, 0o644, 0o755]))
            files.append(path)
    with open(root / "data/sparse", "wb") as sparse:
        sparse.seek(9 << 20)
        sparse.write(b"end")
    for path in root.rglob("*"):
        os.utime(path, (0, chance.randrange(1 << 31)), follow_symlinks=False)
    os.utime(files[0], ns=(0, 1_700_000_000_123_456_789))
    return root


@pytest.mark.parametrize("loading", LOADINGS)
def test_a_random_tree_arrives_unchanged(machine, random_tree, loading):
    machine.add("tree", random_tree)
    seen = machine.run(["tree"], describe_inside("/data"), BATON_LAYER_LOADING=loading)
    assert json.loads(seen) == describe(random_tree / "data")
    forms = {path.suffix for path in machine.cached("layers/*")}
    assert forms == {"on_demand": {".index"}, "eager": {".index", ".data"}, "unpacked": {".tree"}}[loading]


def test_equal_content_has_one_id(machine, random_tree):
    archive = subprocess.check_output(["tar", "--create", "--sparse", "--format=posix", "-C", random_tree, "."])
    halves = archive[:70_000], archive[70_000:]
    sources = {
        "folder": random_tree,
        "plain": archive,
        "gzip": b"".join(gzip.compress(half, 1) for half in halves),
        "zstd": b"".join(pyarrow.compress(half, "zstd", asbytes=True) for half in halves),
    }
    assert len({machine.add(name, source) for name, source in sources.items()}) == 1
    first = tar(entry("a/x", b"1"), entry("b", b"2", uid=7))
    reordered = tar(entry("b", b"old"), entry("/b", b"2"), entry("./a//x", b"1"), format=tarfile.GNU_FORMAT)
    assert machine.add("a", first) == machine.add("b", reordered) != machine.add("c", tar(entry("b", b"2")))


@pytest.mark.parametrize("loading", LOADINGS)
def test_layers_stack_with_whiteouts(machine, loading):
    names = ["gone", "kept", "changed", "emptied/old", "renewed/old", "to-file/old", "to-folder"]
    machine.add("lower", tar(*(entry(f"s/{name}", b"lower ") for name in names)))
    upper = tar(
        entry("s/.wh.gone"),
        entry("s/changed", b"upper ", mode=0o4444),
        entry("s/.wh.changed"),
        entry("s/emptied/new"),
        entry("s/emptied/.wh..wh..opq"),
        entry("s/.wh.renewed"),
        folder("s/renewed", mode=0),
        entry("s/to-file"),
        entry("s/to-folder/new"),
        entry("s/fresh/.wh.nothing"),
        entry("s/device", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
        folder("s/forged", pax_headers={"SCHILY.xattr.user.overlay.redirect": "/etc"}),
    )
    machine.add("upper", upper)
    machine.add("no-data", tar(entry("etc/.wh.gitconfig")))
    script = """cd /s; find * | sort | xargs; echo more >>changed; cat kept changed; stat -c %a:%u changed renewed
        test ! -e /etc/gitconfig && rm -r /s"""
    assert machine.run(["lower", "upper", "no-data"], script, BATON_LAYER_LOADING=loading).splitlines() == [
        "changed emptied emptied/new forged fresh kept renewed to-file to-folder to-folder/new",
        "lower upper more",
        "644:0",
        "700:0",
    ]


@pytest.mark.parametrize("loading", LOADINGS)
def test_a_snapshot_keeps_deletions_and_modes(machine, loading):
    machine.add("lower", tar(entry("s/gone"), entry("s/renewed/old"), entry("s/pipe")))
    changes = """cd /s; rm -r gone renewed pipe; mkdir renewed; mkfifo pipe; echo new >renewed/.wh.a; ln renewed/.wh.a b
        chmod 444 b; mkdir -m 0 locked; ln -s /etc out"""
    with Node(machine, BATON_LAYER_LOADING=loading) as node:
        node.create("a", "lower")
        node.run("a", changes)
        node.create("b", image=node.api.Snapshot(sandbox={"id": "a"}).image)
        seen = node.run("b", "cd /s; stat -c '%n %A %h' b out renewed/.wh*; stat -c %a locked; ls -A . renewed | xargs")
    assert seen.splitlines() == [
        "b -r--r--r-- 2",
        "out lrwxrwxrwx 1",
        "renewed/.wh.a -r--r--r-- 2",
        "0",
        ".: b locked out renewed renewed: .wh.a",
    ]


def huge_file():
    info = tarfile.TarInfo("huge")
    info.size = 1 << 40
    return info.tobuf()


def with_wrong_checksum(archive):
    packed = gzip.compress(archive)
    return packed[:-8] + bytes([packed[-8] ^ 1]) + packed[-7:]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda outside: tar(entry("a/../../../outside/file", b"x")), '".."'),
        (lambda outside: tar(link("a", outside), entry("a/file", b"x")), "a link"),
        (lambda outside: tar(link("a", f"{outside}/file", tarfile.LNKTYPE)), "hard link"),
        (lambda outside: tar(link("a", outside), link("b", "a/file", tarfile.LNKTYPE)), "hard link"),
        (lambda outside: tar(folder("a"), link("b", "a", tarfile.LNKTYPE)), "hard link"),
        (lambda outside: tar(entry("a/.wh...")), "whiteout"),
        (lambda outside: tar(entry("a/" * 300 + "b")), "deep"),
        (lambda outside: tar(entry("n" * 256)), "longer than 255"),
        (lambda outside: tar(entry("a", b"x" * 5000))[:3000], "a"),
        (lambda outside: huge_file() + bytes(1024), ""),
        (lambda outside: with_wrong_checksum(tar(entry("a"))), "damaged"),
        (lambda outside: gzip.compress(tar(entry("a")))[:-4], ""),
    ],
)
def test_a_bad_archive_is_refused(machine, tmp_path, make, message):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("untouched")
    error = machine.add("bad", make(str(tmp_path / "outside")), status=2)
    assert "bad.tar" in error and message in error
    assert (tmp_path / "outside/file").read_text() == "untouched"
    assert not machine.store.exists()


def test_a_link_that_a_folder_replaces_is_not_followed(machine, tmp_path):
    (tmp_path / "outside").mkdir()
    machine.add("layer", tar(link("a", str(tmp_path / "outside")), folder("a"), entry("a/file", b"inside")))
    assert machine.run(["layer"], "cat /a/file", BATON_LAYER_LOADING="unpacked") == "inside"
    assert not list((tmp_path / "outside").iterdir())


@needs_root
def test_an_ordinary_user_gets_the_same_layer_unpacked(machine):
    with TemporaryDirectory() as name, TemporaryDirectory() as stage:
        Path(name).chmod(0o755)
        shared = Machine(machine.programs, Path(name))
        shared.scratch.mkdir()
        shared.scratch.chmod(0o1777)
        shared.add("layer", tar(entry("etc/.wh.gitconfig"), entry("opt/tool", b"hello\n")))
        argv = [ROOT / "sandbox/testing/as_ordinary_user.sh", stage, machine.programs / "baton-sandbox", "sandbox"]
        script = "echo again >>/opt/tool && cat /opt/tool && test ! -e /etc/gitconfig"
        argv += ["run", "--layer", "layer", "--", "sh", "-c", script]
        assert subprocess.check_output(argv, env=shared.environment) == b"hello\nagain\n"
        assert [(path.suffix, path.owner()) for path in shared.cached("layers/*")] == [(".tree", "nobody")]


@needs_root
@pytest.mark.parametrize(
    ("set_up", "forms"),
    [
        ("mount --bind /dev/null /dev/fuse", ".data .index"),
        ("mount -t tmpfs tmpfs $BATON_SCRATCH", ".index"),  # EROFS then needs loop devices, as before Linux 6.12.
        ("mount -t tmpfs tmpfs $BATON_SCRATCH; mount --bind /dev/null /dev/loop-control", ".data .index .tree"),
    ],
)
def test_the_best_way_that_works_is_taken(machine, set_up, forms):
    machine.add("layer", tar(entry("opt/tool", b"hello\n")))
    script = f"""set -e; {set_up}; "$0" sandbox run --layer layer -- cat /opt/tool
        ls $BATON_SCRATCH/*/*/layers | cut -c 65- | xargs"""
    argv = ["unshare", "--mount", "sh", "-c", script, machine.programs / "baton"]
    assert subprocess.check_output(argv, env=machine.environment, text=True) == f"hello\n{forms}\n"


@needs_root
@pytest.mark.parametrize("loading", ["on_demand", "unpacked"])
def test_the_scratch_folder_may_be_on_an_overlay(machine, loading):
    machine.add("lower", tar(entry("s/gone"), entry("s/kept"), entry("top")))
    machine.add("upper", tar(entry("s/.wh.gone"), entry(".wh.top")))
    script = """set -e; mkdir l u w; mount -t overlay -o lowerdir=l,upperdir=u,workdir=w overlay $BATON_SCRATCH
        "$0" sandbox run --layer lower --layer upper -- sh -c 'ls /s; test ! -e /top -a ! -e /s/gone'"""
    argv = ["unshare", "--mount", "sh", "-c", script, machine.programs / "baton"]
    environment = machine.environment | {"BATON_LAYER_LOADING": loading}
    assert subprocess.check_output(argv, env=environment, cwd=machine.folder) == b"kept\n"


@pytest.mark.slow
@pytest.mark.parametrize("loading", LOADINGS)
def test_a_huge_file_and_a_wide_folder(machine, tmp_path, loading):
    (tmp_path / "tree/wide").mkdir(parents=True)
    for index in range(20_000):
        (tmp_path / f"tree/wide/{index}").touch()
    offsets = [0, (1 << 30) - 4, 1 << 31, (1 << 32) + 5]
    with open(tmp_path / "tree/huge", "wb") as huge:
        for offset in offsets:
            huge.seek(offset)
            huge.write(b"%010d" % offset)
    machine.add("layer", tmp_path / "tree")
    reads = [f"dd if=/huge bs=1 skip={offset} count=10 status=none; echo" for offset in offsets]
    seen = machine.run(["layer"], "; ".join([*reads, "ls -l /wide/* | wc -l"]), BATON_LAYER_LOADING=loading)
    assert list(map(int, seen.split())) == [*offsets, 20_000]


@pytest.mark.parametrize(
    ("variable", "value"),
    [("BATON_LAYER_LOADING", "lazy"), ("BATON_LAYER_CACHE_MB", "1G"), ("BATON_STORE_PATIENCE_SECONDS", "-1")],
)
def test_a_bad_setting_is_named(machine, variable, value):
    machine.add("layer", tar(entry("a")))
    assert f'{variable} is "{value}"' in machine.run(["layer"], "true", status=1, **{variable: value})


@needs_root
@pytest.mark.slow
def test_the_benchmark_fetches_little_of_a_python_image(machine):
    report = json.loads(machine.baton("bench", "layers", "--sandboxes", 2, "--rounds", 1, "--json").stdout)
    rows = {row["name"]: row for row in report["rows"]}
    assert 0 < rows["on_demand_fetched"]["ours"] < 15
    assert rows["on_demand_written"]["ratio"] > 2 and rows["layers_written"]["ratio"] > 2
