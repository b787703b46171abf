"""Layers while the store, the node or the data server fails, and beside eviction and collection."""

import hashlib
import json
import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.sandbox.layers import LOADINGS, Machine, Node, entry, needs_root, tar
from tests.sandbox.service import refusal, wait_until


@pytest.fixture
def machine(programs, tmp_path):
    return Machine(programs, tmp_path)


def content(name):
    return random.Random(name).randbytes(1 << 20)


def layer_of(*names):
    return tar(*(entry(f"data/{name}", content(name)) for name in names))


def check(name):
    return f"echo '{hashlib.sha256(content(name)).hexdigest()} /data/{name}' | sha256sum --check"


def flip_a_bit(path, offset):
    damaged = bytearray(path.read_bytes())
    damaged[offset] ^= 1
    path.write_bytes(damaged)


@needs_root
def test_only_what_is_read_is_fetched_and_then_only_once(machine):
    machine.add("layer", layer_of("a", "b"))
    machine.run(["layer"], "ls -lR /data")
    assert not machine.cached("chunks/*")
    machine.run(["layer"], check("a"))
    assert 1 << 20 <= sum(path.stat().st_size for path in machine.cached("chunks/*")) < 1.1 * (1 << 20)
    flip_a_bit(machine.cached("chunks/*")[0], 1000)
    machine.run(["layer"], check("a"))
    (machine.store / "packs").rename(machine.store / "away")
    machine.run(["layer"], check("a"))
    assert "the image store failed" in machine.run(["layer"], "cat /data/b; exit 7", status=1)
    wait_until(lambda: not machine.cached("processes/*"))


@needs_root
def test_an_outage_is_our_failure_and_reads_work_after_it(machine):
    machine.add("layer", layer_of("a", "b"))
    machine.add("other", layer_of("c"))
    with Node(machine) as node:
        node.create("reader", "layer")
        node.create("bystander", "other")
        node.run("reader", check("a"))
        (machine.store / "packs").rename(machine.store / "away")
        assert "No such file" in node.failure("reader", "cat /data/b || true")
        node.run("bystander", "true")
        (machine.store / "away").rename(machine.store / "packs")
        time.sleep(0.3)  # For so long, a failed chunk is not asked for again.
        node.create("later", "layer")
        node.run("later", check("b"))


def test_a_store_that_is_unmounted_is_not_taken_for_an_unknown_image(machine):
    machine.add("layer", layer_of("a"))
    with Node(machine) as node:
        node.create("before", "layer")
        assert refusal(node.create, id="absent", image="absent").startswith("INVALID_ARGUMENT: ")
        away = machine.store.rename(machine.folder / "away")
        machine.store.mkdir()
        assert refusal(node.create, id="during", image="layer").startswith("INTERNAL: ")
        shutil.rmtree(machine.store)
        away.rename(machine.store)
        node.create("after", "layer")
        node.run("after", check("a"))


@pytest.mark.parametrize("loading", LOADINGS)
def test_a_damaged_chunk_is_never_served_and_a_new_import_mends_it(machine, loading):
    machine.add("layer", layer_of("a"))
    flip_a_bit(next(machine.store.glob("packs/*")), 600_000)
    assert "is damaged" in machine.run(["layer"], "cat /data/a >/dev/null; true", status=1, BATON_LAYER_LOADING=loading)
    assert not machine.cached("partial/*")
    machine.add("layer", layer_of("a"))
    machine.run(["layer"], check("a"), BATON_LAYER_LOADING=loading)


@pytest.mark.parametrize("kind", ["names", "images", "layers"])
def test_other_damage_is_noticed(machine, kind):
    machine.add("layer", layer_of("a"))
    flip_a_bit(next(machine.store.glob(f"{kind}/*")), 6)
    assert "damaged" in machine.run(["layer"], "true", status=1)
    machine.baton("image", "gc", "--grace", "0", status=1)
    assert list(machine.store.glob("packs/*"))


def test_a_newer_format_is_refused(machine):
    machine.add("layer", layer_of("a"))
    name = next(machine.store.glob("names/*"))
    name.write_bytes(b"\x08\x02" + name.read_bytes().removeprefix(b"\x08\x01"))
    assert "has format 2" in machine.run(["layer"], "true", status=1)


@needs_root
def test_the_data_server_outlives_its_node_and_ends_with_its_sandboxes(machine):
    machine.add("layer", layer_of("a", "b"))
    with Node(machine) as node:
        node.create("old", "layer")
        (server,) = machine.data_servers()
        node.kill()
        node.start()
        node.run("old", check("a"))
        assert server in machine.data_servers()
        node.api.Destroy(id="old")
        wait_until(lambda: server not in machine.data_servers())
    wait_until(lambda: not machine.cached("processes/server-*"))


@needs_root
@pytest.mark.parametrize("after_restart", [False, True])
def test_the_death_of_the_data_server_is_our_failure(machine, after_restart):
    machine.add("layer", layer_of("a", "b"))
    with Node(machine) as node:
        node.create("old", "layer")
        (server,) = machine.data_servers()
        if after_restart:
            node.kill()
            node.start()
        node.run("old", check("a"))
        server.kill()
        wait_until(lambda: not server.is_running() or (server.status(), server.num_threads()) == ("zombie", 1))
        assert "baton-layerd" in node.failure("old", "cat /data/b || true")
        node.create("new", "layer")
        node.run("new", check("b"))


@needs_root
def test_the_chunk_cache_is_bounded(machine):
    machine.add("layer", layer_of(*"abcdef"))
    machine.run(["layer"], " && ".join(map(check, "abcdef")), BATON_LAYER_CACHE_MB="2")
    wait_until(lambda: not machine.cached("processes/*"))
    assert 0 < sum(path.stat().st_size for path in machine.cached("chunks/*")) <= 2 << 20


def test_eviction_spares_the_layers_of_a_killed_node(machine):
    machine.environment |= {"BATON_LAYER_LOADING": "unpacked", "BATON_LAYER_CACHE_MB": "1"}
    held = machine.add("held", layer_of("a"))
    machine.add("passing", layer_of("b"))
    with Node(machine) as node:
        node.create("old", "held")
        node.kill()
        machine.run(["passing"], check("b"))
        assert [f"sha256:{path.stem}" for path in machine.cached("layers/*")] == [held]
        node.start()
        node.run("old", check("a"))


def test_collection_spares_what_is_named_recent_or_in_use(machine):
    for name in ("named", "used", "unused"):
        machine.add(name, layer_of(name))
    with Node(machine) as node:
        node.create("live", "used")
        machine.baton("image", "remove", "used", "unused")
        assert machine.collect("1h")["layers"] == 0
        assert machine.collect()["layers"] == 1
        node.run("live", check("used"))
    assert machine.collect()["layers"] == 1
    assert len(list(machine.store.glob("packs/*"))) == 1
    machine.run(["named"], check("named"))


def test_collection_never_breaks_an_import_that_succeeds(machine):
    """Each import writes again what the collector has just found to be old and unused."""
    machine.add("layer", layer_of("a"))
    with ThreadPoolExecutor() as pool:
        for _ in range(4):
            machine.baton("image", "remove", "layer")
            for path in machine.store.glob("*/*"):
                os.utime(path, (0, 0))
            collecting = pool.submit(machine.collect, "1h")
            machine.add("layer", layer_of("a"))
            collecting.result()
            assert [len(list(machine.store.glob(f"{kind}/*"))) for kind in ("images", "layers", "packs")] == [1, 1, 1]


def test_an_import_waits_for_a_collector_and_writes_again_what_it_took(machine):
    announcement = machine.store / "collectors/test"
    announcement.parent.mkdir(parents=True)
    announcement.touch()
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(machine.add, "layer", layer_of("a"))
        wait_until(lambda: list(machine.store.glob("layers/[0-9a-f]*")))
        next(machine.store.glob("packs/*")).unlink()
        announcement.unlink()
        adding.result()
    machine.run(["layer"], check("a"))


def test_one_name_has_many_spellings(machine):
    machine.add("python", layer_of("a"))
    machine.run(["python:latest", "library/python", "docker.io/library/python"], check("a"))
    (listed,) = json.loads(machine.baton("image", "list", "--json").stdout)["images"]
    assert (listed["name"], listed["bytes"]) == ("python:latest", 1 << 20)
    for name in ("../python", "Python", "python:", "sha256:12"):
        assert "is not an image's name" in machine.run([name], "true", status=2)


@needs_root
@pytest.mark.slow
def test_a_thousand_layers_cost_no_descriptors_or_processes(machine):
    names = [f"layer{index}" for index in range(1000)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: machine.add(name, tar(entry(f"data/{name}", b"x"))), names))
    with Node(machine) as node:
        process = psutil.Process(node.process.pid)
        for first in range(0, 1000, 100):
            node.create(f"s{first}", *names[first : first + 100])
            assert node.run(f"s{first}", "cat /data/*") == "x" * 100
        (server,) = machine.data_servers()
        assert process.num_fds() < 200 and server.num_fds() < 20

        def mounts():
            with open(f"/proc/{process.pid}/mounts") as file:
                return sum(str(machine.scratch) in line and " erofs " in line for line in file)

        assert mounts() == 1000
        for first in range(0, 1000, 100):
            node.api.Destroy(id=f"s{first}")
        wait_until(lambda: mounts() == 256)
