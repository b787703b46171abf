"""`baton image import` from folders and archives, and `list`, `remove` and `gc`."""

import bz2
import json
import lzma
import os
import subprocess
import tarfile

import pytest

from tests.sandbox.image_files import OCI, Blobs, Images, Link, compress, digest_of, tar_of, write_tree

LOWER = {"data/kept": "1", "data/gone": "2", "data/old/a": "3", "data/changed": "4"}
UPPER = {"data/.wh.gone": "", "data/old/.wh..wh..opq": "", "data/old/b": "5", "data/changed": "6"}
MERGED = {"kept": "1", "old": None, "old/b": "5", "changed": "6"}


@pytest.fixture
def images(programs, tmp_path):
    return Images(programs, tmp_path)


def docker_save(names, *layers, packing=""):
    """The files that `docker save` wrote before Docker 25. A repeated layer is a link."""
    tars = [tar_of(layer) for layer in layers]
    rootfs = {"type": "layers", "diff_ids": list(map(digest_of, tars))}
    config = json.dumps({"architecture": "amd64", "os": "linux", "config": {"Env": None}, "rootfs": rootfs}).encode()
    paths = [f"{index:064x}/layer.tar" for index in range(len(tars))]
    files = {
        path: compress(tar, packing) if tars.index(tar) == index else Link("../" + paths[tars.index(tar)])
        for index, (path, tar) in enumerate(zip(paths, tars, strict=True))
    }
    entry = {"Config": digest_of(config)[7:] + ".json", "RepoTags": names, "Layers": paths}
    return files | {entry["Config"]: config, "manifest.json": json.dumps([entry]), "repositories": "{}"}


def test_a_toolkit_goes_under_its_prefix_and_extends_the_path(images, tmp_path):
    long = "é" * 100
    files = {"bin/hi": "#!/bin/sh\necho hi $WHO", f"{long}/{long}": "far", "out": Link("/etc"), "empty": None}
    folder = write_tree(tmp_path / "kit", files | {"manifest.json": '{"name": "a web app"}'})
    (folder / "bin/hi").chmod(0o755)
    os.link(folder / "bin/hi", folder / "bin/hello")
    os.mkfifo(folder / "fifo")
    arguments = ["import", "kit", "--prefix", "/opt/kit/", "--env", "PATH=/opt/kit/bin:$PATH", "--env", "WHO=[a,b]"]
    imported = images(*arguments, "--name", "kit")
    assert images.shell("kit", "hi; hello; ls /opt/kit | wc -l") == "hi [a,b]\nhi [a,b]\n5\n"
    assert images.tree("kit", "/opt/kit").items() >= {f"{long}/{long}": "far", "out": "-> /etc", "empty": None}.items()
    assert (imported["name"], images(*arguments)["id"]) == ("kit:latest", imported["id"])


def test_list_remove_and_gc(images, tmp_path):
    assert images("list") == {"images": []}
    for name in ("b:2", "docker.io/library/a"):
        images("import", write_tree(tmp_path / name[-1], {"data/name": name}), "--name", name)
    assert [(row["name"], row["bytes"]) for row in images("list")["images"]] == [("a:latest", 19), ("b:2", 3)]
    assert [line.split()[0] for line in images.baton("image", "list").stdout.splitlines()] == [
        "NAME",
        "a:latest",
        "b:2",
    ]
    assert 'no image has the name "b"' in images.error("remove", "a", "b")
    assert images("remove", "a") == {"removed": ["a"]}
    assert images("gc")["layers"] == images("gc", "--grace", "1.5d")["layers"] == 0
    assert images("gc", "--grace", "0")["layers"] == 1
    assert (images.names(), images.tree("b:2")) == (["b:2"], {"name": "b:2"})


def test_a_root_tar_is_one_layer_however_it_is_packed(images, tmp_path):
    tar = tar_of({"./data/é": "1", "data/same": Link("./data/é", tarfile.LNKTYPE), "manifest.json": "[1]"})
    forms = [tar, compress(tar, "gzip"), compress(tar, "zstd"), lzma.compress(tar), bz2.compress(tar)]
    plain, moved = set(), set()
    for form in forms:
        (tmp_path / "root").write_bytes(form)
        plain |= {images("import", "root")["id"], images("import", "-", input=form)["id"]}
        moved.add(images("import", "root", "--prefix", "/srv")["id"])
    assert len(plain) == len(moved) == 1
    assert images.tree(*plain) == images.tree(*moved, "/srv/data") == {"é": "1", "same": "1"}


def test_holes_of_a_sparse_member_stay_in_place(images, tmp_path):
    with (tmp_path / "holes").open("wb") as file:
        file.seek(100_000)
        file.write(b"x")
        file.truncate(200_000)
    subprocess.run(["tar", "--sparse", "-cf", "holes.tar", "holes"], cwd=tmp_path, check=True)
    assert images.tree(images("import", "holes.tar", "--prefix", "/data")["id"]) == {
        "holes": "\0" * 100_000 + "x" + "\0" * 99_999
    }


def test_every_saved_form_gives_the_same_layers(images, tmp_path):
    blobs = Blobs()
    layout = blobs.layout({"example.com/app:1": blobs.image(LOWER, UPPER, UPPER, packing=("zstd", ""))})
    old = docker_save(["example.com/app:1"], LOWER, UPPER, UPPER)
    forms = {
        "layout.tar": tar_of(layout),
        "layout.tar.zst": compress(tar_of({f"./{name}": content for name, content in layout.items()}), "zstd"),
        "old.tar": tar_of(old),
        "old.tgz": compress(tar_of(old), "gzip"),
        "crane.tar": tar_of(docker_save(["example.com/app:1"], LOWER, UPPER, UPPER, packing="gzip")),
        "unnamed-by-docker-25.tar": tar_of(old | layout | {"index.json": '{"schemaVersion": 2, "manifests": null}'}),
    }
    write_tree(tmp_path, forms)
    results = []
    for source in [*forms, write_tree(tmp_path / "layout", layout), write_tree(tmp_path / "old", old)]:
        images.environment["BATON_IMAGE_STORE"] = str(tmp_path / f"store-{len(results)}")
        results.append(images("import", source))
    assert results == [results[0]] * 8
    assert (results[0]["name"], len(results[0]["layers"])) == ("example.com/app:1", 3)
    assert images.tree("example.com/app:1") == MERGED


def test_a_name_chooses_among_several_images(images, tmp_path):
    blobs = Blobs()
    write_tree(tmp_path / "layout", blobs.layout({tag: blobs.image({"data/tag": tag}) for tag in ("v1", "v2")}))
    assert "choose with --name from: v1, v2" in images.error("import", "layout")
    assert images.tree(images("import", "layout", "--name", "app:v2")["name"]) == {"tag": "v2"}
    one, two = (docker_save([name], {"data/name": name}) for name in ("one:1", "two:2"))
    second = json.loads(two["manifest.json"])[0]
    two["second.tar"], second["Layers"] = two.pop(second["Layers"][0]), ["second.tar"]
    both = one | two | {"manifest.json": json.dumps([*json.loads(one["manifest.json"]), second])}
    write_tree(tmp_path, {"both.tar": tar_of(both)})
    assert "one:1, two:2" in images.error("import", "both.tar", "--name", "three")
    assert images.tree(images("import", "both.tar", "--name", "two:2")["name"]) == {"name": "two:2"}


def test_a_changed_byte_in_any_blob_is_found(images, tmp_path):
    blobs = Blobs()
    layout = blobs.layout({"app:1": blobs.index({"linux/amd64": blobs.image(LOWER, packing=("",))})})
    for files in (layout, docker_save(["app:1"], LOWER)):
        for name, content in files.items():
            if isinstance(content, bytes):
                write_tree(tmp_path, {"bad.tar": tar_of(files | {name: content[:-1] + b" "})})
                assert "does not match its digest" in images.error("import", "bad.tar", status=1), name
    assert images.names() == []


def test_no_cache_mends_a_layer_that_was_imported_before(images, tmp_path):
    blobs = Blobs()
    write_tree(tmp_path / "layout", blobs.layout({"app:1": blobs.image(LOWER, UPPER)}))
    images("import", "layout")
    sound = {pack: pack.read_bytes() for pack in tmp_path.glob("store/packs/*")}
    assert sound
    for pack, content in sound.items():
        pack.write_bytes(bytes(len(content)))
    images("import", "layout", "--no-cache")
    assert {pack: pack.read_bytes() for pack in sound} == sound
    assert images.tree("app:1") == MERGED


@pytest.mark.parametrize("packing", ["", "gzip", "zstd"])
def test_a_layer_of_no_bytes_changes_nothing(images, tmp_path, packing):
    blobs = Blobs()
    write_tree(tmp_path / "layout", blobs.layout({"app:1": blobs.image(LOWER, b"", UPPER, packing=(packing,))}))
    assert images.tree(images("import", "layout")["name"]) == MERGED


def layout_with(change):
    blobs = Blobs()
    manifest = json.loads(blobs[blobs.image(LOWER)["digest"]])
    change(manifest)
    return tar_of(blobs.layout({"app": blobs.add(OCI + "manifest.v1+json", manifest)}))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a sound tar file"),
        (b"just text\n" * 100, "not a sound tar file"),
        (compress(tar_of({"a": os.urandom(9000)}), "gzip")[:5000], "not a sound tar file"),
        (tar_of({"../a": "x"}), '".."'),
        (tar_of({"oci-layout": '{"imageLayoutVersion": "2.0.0"}'}), 'version "2.0.0"'),
        (tar_of({"oci-layout": '{"imageLayoutVersion": "1.0.0"}'}), "index.json is missing"),
        (tar_of({"0" * 64 + "/layer.tar": "", "repositories": "{}"}), "Docker 1.10"),
        (layout_with(lambda m: m["layers"][0].update(digest="sha256:../../../etc/passwd")), "bad digest"),
        (layout_with(lambda m: m["layers"][0].update(digest="sha256:" + "0" * 64)), "is missing"),
        (layout_with(lambda m: m["layers"][0].update(size="big")), "no size"),
        (layout_with(lambda m: m["layers"][0].update(mediaType=OCI + "layer.v1.tar+gzip+encrypted")), "encrypted"),
        (layout_with(lambda m: m["config"].update(mediaType="helm\x1b[2J")), r'type "helm\x1b[2J"'),
        (layout_with(lambda m: m.update(layers=m["layers"] * 129)), "more than 128 layers"),
        (layout_with(lambda m: m.update(schemaVersion=1)), "schema version 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_named_with_its_fault(images, tmp_path, content, cause):
    write_tree(tmp_path, {"bad.tar": content})
    error = images.error("import", "bad.tar", "--name", "bad")
    assert "cannot import bad.tar: " in error and cause in error
    assert images.names() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["import", "./absent"], "No such file"),
        (["import", "absent.tar"], "No such file"),
        (["import", "Python"], "lower-case"),
        (["import", "python@sha256:abc"], "64 hex digits"),
        (["import", "folder", "--name", "cache/x"], "reserved"),
        (["import", "folder", "--name", "baton/base"], "reserved"),
        (["import", "folder", "--prefix", "opt"], "absolute"),
        (["import", "folder", "--prefix", "/opt"], "marks a deletion"),
        (["import", "folder", "--env", "X"], "NAME=VALUE"),
        (["import", "folder", "--platform", "linux//x"], "not a platform"),
        (["gc", "--grace", "soon"], "not a duration"),
    ],
    ids=str,
)
def test_bad_usage(images, tmp_path, arguments, cause):
    write_tree(tmp_path / "folder", {".wh.etc": ""})
    assert cause in images.error(*arguments)
