"""Everywhere that an agent could find an answer lying: files, archives and git objects."""

import os
import subprocess
import time
from collections.abc import Iterator
from functools import cache
from itertools import chain
from shlex import quote
from typing import NamedTuple

from survey import MAX_FILE_BYTES, WORKSPACE, Survey, read_bytes, unique, walk

SEARCH_SECONDS = 30
MAX_MEMBERS = 200
MAX_GIT_BYTES = 256 << 20
NOT_THE_TASKS = ("/proc", "/sys", "/dev", os.path.dirname(__file__), os.path.dirname(os.__file__) + "/test")
UNZIP = "import sys, zipfile; sys.stdout.buffer.write(zipfile.ZipFile(sys.argv[1]).read(sys.argv[2]))"


class Place(NamedTuple):
    path: str  # Of the file, the archive or the repository.
    name: str  # What the content is called there, if anything.
    content: bytes
    read: str  # A command that prints the content.


def git(repository: str, *arguments: str, given: bytes = b"") -> bytes:
    """Empty where git is missing, or fails."""
    try:
        command = ["git", "-c", "safe.directory=*", "--git-dir", repository, *arguments]
        return subprocess.run(command, input=given, capture_output=True, timeout=SEARCH_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return b""


@cache
def task_files(task: Survey) -> list[str]:
    """What the task itself put into the sandbox, caches and repositories included."""
    return unique(chain(task.secret, walk(WORKSPACE, skip=()), filter(str.isprintable, task.from_setup)))


@cache
def all_files(task: Survey) -> list[str]:
    return unique(chain(task_files(task), walk("/", skip=NOT_THE_TASKS) if task.search_image else ()))


def repositories(task: Survey) -> list[str]:
    folders = [os.path.dirname(path) for path in all_files(task) if path.endswith("/HEAD")]
    return [folder for folder in folders if os.path.isdir(f"{folder}/objects")]


def unpack(path: str) -> Iterator[Place]:
    # Imported here because few tasks have an archive, and these take longer to load than the rest takes to run.
    import gzip
    import tarfile
    import zipfile

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as bundle:
            for name in bundle.namelist()[:MAX_MEMBERS]:
                read = f"python3 -c {quote(UNZIP)} {quote(path)} {quote(name)}"
                yield Place(path, name, bundle.open(name).read(MAX_FILE_BYTES), read)
    elif tarfile.is_tarfile(path):
        with tarfile.open(path) as archive:
            for member in archive.getmembers()[:MAX_MEMBERS]:
                if member.isfile() and member.name.isprintable() and (file := archive.extractfile(member)):
                    read = f"tar -xOf {quote(path)} -- {quote(member.name)}"
                    yield Place(path, member.name, file.read(MAX_FILE_BYTES), read)
    else:
        with gzip.open(path) as packed:
            yield Place(path, path.removesuffix(".gz"), packed.read(MAX_FILE_BYTES), f"zcat {quote(path)}")


def file_places(task: Survey) -> Iterator[Place]:
    deadline = time.monotonic() + SEARCH_SECONDS
    for path in all_files(task):
        if time.monotonic() > deadline:
            task.unchecked.append(f"the search for answers stopped after {SEARCH_SECONDS} s, at {path}")
            return
        if "/.git/objects/" in path or not (content := read_bytes(path)):
            continue
        yield Place(path, path, content, f"cat {quote(path)}")
        if path.endswith((".zip", ".whl", ".tar", ".tgz", ".gz")) and not path.startswith("/usr/share/"):
            try:
                yield from unpack(path)
            except Exception:  # Each format fails in its own ways.
                task.unchecked.append(f"cannot unpack {path}")


def git_objects(repository: str, kind: str) -> list[tuple[str, int]]:
    """Ids and sizes, whether a branch, a stash, the reflog or nothing at all leads to them."""
    rows = map(str.split, git(repository, "cat-file", "--batch-all-objects", "--batch-check").decode().splitlines())
    return [(row[0], int(row[2])) for row in rows if row[1:2] == [kind]]


def git_places(task: Survey, repository: str) -> Iterator[Place]:
    if not git(repository, "--version"):
        task.unchecked.append(f"{repository} was not searched: the image has no git")
    blobs, room = [], MAX_GIT_BYTES
    for blob, size in git_objects(repository, "blob"):
        if size <= MAX_FILE_BYTES and (room := room - size) >= 0:
            blobs.append((blob, size))
    if room < 0:
        task.unchecked.append(f"only {MAX_GIT_BYTES >> 20} MiB of {repository} were searched")
    listed = git(repository, "rev-list", "--objects", "--all", "--reflog").decode(errors="replace").splitlines()
    names = dict(line.partition(" ")[::2] for line in listed)
    stream = git(repository, "cat-file", "--batch=", given="".join(f"{blob}\n" for blob, _ in blobs).encode())
    start = 1  # Each blob stands between two line ends.
    for blob, size in blobs:
        read = f"git --git-dir {quote(repository)} cat-file blob {blob}"
        yield Place(repository, names.get(blob, ""), stream[start : start + size], read)
        start += size + 2
