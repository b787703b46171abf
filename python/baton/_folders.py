"""Checkpoints and published weights on disk, named and listed as trainer/folder_series.h and manifest.h have them."""

import json
import os
import re
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import xxhash

from ._errors import InvalidRequest

MANIFEST = "baton_checkpoint.json"
VERSION = 1
_UNFINISHED = ".partial"
_TEXT_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
]


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _fingerprint(path: Path) -> dict[str, Any]:
    digest, size = xxhash.xxh3_64(), 0
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
            size += len(piece)
    return {"bytes": size, "xxh3": digest.hexdigest()}


def _fingerprints(folder: Path, names: list[str]) -> dict[str, Any]:
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(names, pool.map(_fingerprint, [folder / name for name in names]), strict=True))


def find_damage(folder: Path) -> str | None:
    """Reads every file. A lack of permission says nothing of them, and is raised."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version, expected = manifest["version"], manifest["files"]
        found = _fingerprints(folder, list(expected.keys())) if version == VERSION else None
        is_newer = version > VERSION
    except PermissionError:
        raise
    except OSError as error:
        return str(error)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return f"{folder / MANIFEST} is corrupt"
    if is_newer:
        raise InvalidRequest(f"{folder} has format version {version}, but this baton-rl reads up to {VERSION}")
    if not found:
        return f"{folder / MANIFEST} is corrupt"
    changed = [name for name in found if found[name] != expected[name]]
    return f"{folder / changed[0]} is not as it was written" if changed else None


def complete_model(folder: Path, base: Path, with_tokenizer: bool) -> None:
    """Adds what Hugging Face's layout needs beside the weights, from the model that the job began with."""
    if not any(folder.glob("*.safetensors")):
        raise InvalidRequest(f"save_weights left no .safetensors file in {folder}")
    is_adapter = (folder / "adapter_config.json").exists()
    for name in ([] if is_adapter else ["config.json"]) + (_TEXT_FILES if with_tokenizer else []):
        if (base / name).exists() and not (folder / name).exists():
            shutil.copyfile(base / name, folder / name)


class FolderSeries:
    """Folders named KIND-UPDATES-epoch-EPOCH, each of which appears whole or not at all.

    The epoch is that of the writer's lease, so a trainer that wakes after losing it cannot replace its successor's.
    """

    def __init__(self, parent: Path, kind: str, *, durable: bool) -> None:
        self._parent = parent
        self._kind = kind
        self._durable = durable

    def begin(self, updates: int, epoch: int) -> Path:
        unfinished = self._parent / f"{self._kind}-{updates:06d}-epoch-{epoch}{_UNFINISHED}"
        unfinished.mkdir(parents=True)
        return unfinished

    def finish(self, unfinished: Path) -> tuple[Path, int]:
        """Adds the manifest. Returns the folder under its final name, and the manifest's checksum."""
        entries = sorted(unfinished.rglob("*"))
        files = _fingerprints(unfinished, [str(path.relative_to(unfinished)) for path in entries if path.is_file()])
        manifest = json.dumps({"version": VERSION, "files": files}, indent=2).encode() + b"\n"
        (unfinished / MANIFEST).write_bytes(manifest)
        for path in [*entries, unfinished / MANIFEST, unfinished] if self._durable else []:
            _sync(path)
        folder = unfinished.rename(unfinished.with_name(unfinished.name.removesuffix(_UNFINISHED)))
        for path in [self._parent, self._parent.parent] if self._durable else []:
            _sync(path)
        return folder, xxhash.xxh3_64_intdigest(manifest)

    def names(self) -> set[str]:
        """From any epoch, unfinished ones included."""
        pattern = re.compile(rf"{self._kind}-\d+-epoch-\d+({re.escape(_UNFINISHED)})?")
        return {path.name for path in self._parent.glob("*") if pattern.fullmatch(path.name)}

    def delete(self, names: Iterable[str]) -> None:
        """A failure costs only space, and its cause may be a trainer that still writes there without a lease."""
        for name in names:
            shutil.rmtree(self._parent / name, ignore_errors=True)
