"""Images made by hand in each format, and the `baton image` command with a store and a Docker folder of its own."""

import gzip
import hashlib
import io
import json
import os
import subprocess
import tarfile
from dataclasses import dataclass

OCI = "application/vnd.oci.image."
DOCKER = "application/vnd.docker."
# Nothing listens there, so a name that escapes a test's own servers reaches no other.
DEAD_PROXY = "http://127.0.0.1:1"

SHOW_TREE = r"""
import json, os, sys
tree = {}
for folder, folders, files in os.walk(sys.argv[1]):
    for path in (os.path.join(folder, name) for name in folders + files):
        value = open(path).read() if os.path.isfile(path) and not os.path.islink(path) else None
        tree[os.path.relpath(path, sys.argv[1])] = "-> " + os.readlink(path) if os.path.islink(path) else value
print(json.dumps(tree))
"""


@dataclass
class Link:
    target: str
    kind: bytes = tarfile.SYMTYPE


def tar_of(members):
    """From {name: text or bytes, None for a folder, or a Link}."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if content is None:
                member.type, member.mode = tarfile.DIRTYPE, 0o755
            elif isinstance(content, Link):
                member.type, member.linkname = content.kind, content.target
            else:
                content = content.encode() if isinstance(content, str) else content
                member.size = len(content)
            archive.addfile(member, io.BytesIO(content) if member.size else None)
    return out.getvalue()


def write_tree(folder, members):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in members.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.mkdir(exist_ok=True)
        elif isinstance(content, Link):
            path.symlink_to(content.target)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def digest_of(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def compress(content, how):
    if how == "zstd":
        return subprocess.check_output(["zstd", "-c"], input=content)
    return gzip.compress(content, mtime=0) if how == "gzip" else content


class Blobs(dict):
    """Content by digest. `manifests` has the media types of those that are manifests, children first."""

    def __init__(self):
        self.manifests = {}

    def add(self, media_type, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self[digest_of(content)] = content
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def add_manifest(self, media_type, **fields):
        descriptor = self.add(media_type, {"schemaVersion": 2, "mediaType": media_type, **fields})
        self.manifests[descriptor["digest"]] = media_type
        return descriptor

    def image(self, *layers, packing=("gzip",), docker=False, architecture="amd64", **settings):
        tars = [layer if isinstance(layer, bytes) else tar_of(layer) for layer in layers]
        rootfs = {"type": "layers", "diff_ids": list(map(digest_of, tars))}
        config = {"architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs}
        descriptors = []
        for index, tar in enumerate(tars):
            how = packing[index % len(packing)]
            form = DOCKER + "image.rootfs.diff.tar.gzip" if docker else OCI + "layer.v1.tar" + (how and "+" + how)
            descriptors.append(self.add(form, compress(tar, how)))
        return self.add_manifest(
            DOCKER + "distribution.manifest.v2+json" if docker else OCI + "manifest.v1+json",
            config=self.add(DOCKER + "container.image.v1+json" if docker else OCI + "config.v1+json", config),
            layers=descriptors,
        )

    def index(self, by_platform, docker=False):
        keys = ("os", "architecture", "variant")
        entries = [
            {**image, "platform": dict(zip(keys, name.split("/"), strict=False))} for name, image in by_platform.items()
        ]
        form = DOCKER + "distribution.manifest.list.v2+json" if docker else OCI + "index.v1+json"
        return self.add_manifest(form, manifests=entries)

    def layout(self, by_name):
        """The files of an OCI layout."""
        entries = [{**top, "annotations": {"org.opencontainers.image.ref.name": name}} for name, top in by_name.items()]
        files = {"blobs/" + digest.replace(":", "/"): content for digest, content in self.items()}
        index = json.dumps({"schemaVersion": 2, "manifests": entries})
        return files | {"index.json": index, "oci-layout": '{"imageLayoutVersion": "1.0.0"}'}


class Images:
    def __init__(self, programs, folder, store=None):
        self.program = programs / "baton"
        self.folder = folder
        self.docker = folder / "docker"
        self.environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        self.environment |= {
            "BATON_IMAGE_STORE": str((store or folder) / "store"),
            "BATON_SCRATCH": str((store or folder) / "scratch"),
            "DOCKER_CONFIG": str(self.docker),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "HTTPS_PROXY": DEAD_PROXY,
            "HTTP_PROXY": DEAD_PROXY,
        }
        self.configure("daemon.json", {})

    def configure(self, name, settings):
        write_tree(self.docker, {name: json.dumps(settings)})

    def baton(self, *arguments, status=0, **options):
        argv = [self.program, *map(str, arguments)]
        result = subprocess.run(
            argv, capture_output=True, timeout=300, cwd=self.folder, env=self.environment, **options
        )
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        assert result.returncode == status, result.stderr
        return result

    def __call__(self, *arguments, **options):
        return json.loads(self.baton("image", *arguments, "--json", **options).stdout)

    def error(self, *arguments, status=2):
        result = self.baton("image", *arguments, "--json", status=status)
        assert result.stdout == ""
        return result.stderr

    def names(self):
        return [image["name"] for image in self("list")["images"]]

    def shell(self, layer, script):
        """With the image stacked on baton/base, so that it needs no programs of its own."""
        return self.baton("sandbox", "run", "--layer", layer, "--", "/bin/sh", "-c", script).stdout

    def tree(self, layer, path="/data"):
        command = ["/usr/bin/python3", "-S", "-c", SHOW_TREE, path]
        return json.loads(self.baton("sandbox", "run", "--layer", layer, "--", *command).stdout)
