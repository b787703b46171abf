"""What calls take and return. Times are in seconds, and sizes in bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypedDict

Backend = Literal["container", "fncall", "microvm", "vm"]
CpuClass = Literal["normal", "best_effort", "latency_sensitive"]


@dataclass(frozen=True)
class Limits:
    """None means the service's default: 2 GiB of memory, 1 GiB of disk, 512 processes, and any number of CPUs."""

    memory: int | None = None
    disk: int | None = None
    pids: int | None = None
    cpus: float | None = None


@dataclass(frozen=True)
class Network:
    """Where a sandbox may connect to. `deny` overrides `allow`."""

    allow: Sequence[str] = ()
    deny: Sequence[str] = ()


class SandboxOptions(TypedDict, total=False):
    image: str  # A name or id in the service's image store.
    layers: Sequence[str]  # Further images, stacked in this order.
    backend: Backend
    disk: str  # For "vm", in place of an image: the name of one of the service's disks.
    limits: Limits
    network: Network | None  # Without one there is no way out, and none can be opened later.
    cpu_class: CpuClass
    merge_pages: bool
    env: Mapping[str, str]
    files: Mapping[str, str | bytes]
    labels: Mapping[str, str]
    idle_pause: float | None  # Paused after this long without a call, and woken by the next.
    ttl: float | None  # Destroyed after this long without a call; by default an hour.
    lifetime: float | None  # Destroyed this long after creation, or paused if `pause_at_end`.
    pause_at_end: bool


@dataclass(frozen=True)
class SandboxInfo:
    id: str
    state: Literal["running", "paused", "idle"]
    image: str
    layers: tuple[str, ...]
    backend: Backend
    limits: Limits
    network: Network | None
    cpu_class: CpuClass
    labels: dict[str, str]
    created: datetime
    ends: datetime | None


@dataclass(frozen=True)
class Result:
    """Of a command in the sandbox's shell."""

    exit_code: int  # 128 + the signal if it was killed.
    output: bytes  # Standard output and error together.
    omitted_bytes: int  # Left out of the middle of `output`.
    timed_out: bool
    out_of_memory: bool
    crashed: bool  # The command left the sandbox unable to run another.
    seconds: float

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


@dataclass(frozen=True)
class Terminal:
    columns: int = 80
    rows: int = 24


@dataclass(frozen=True)
class Output:
    stream: Literal["stdout", "stderr", "terminal"]
    data: bytes


@dataclass(frozen=True)
class ProcessResult:
    exit_code: int  # 128 + the signal if it was killed.
    stdout: bytes  # Or the terminal's output.
    stderr: bytes
    timed_out: bool


@dataclass(frozen=True)
class ProcessInfo:
    pid: int
    argv: tuple[str, ...]


@dataclass(frozen=True)
class FileInfo:
    path: str
    kind: Literal["file", "folder", "other"]  # Of a link's target.
    size: int
    mode: int
    mtime_ns: int
    link_target: str | None


@dataclass(frozen=True)
class FileEvent:
    kind: Literal["created", "written", "removed", "renamed", "mode_changed"]
    name: str  # Relative to the watched folder.


@dataclass(frozen=True)
class CallResult:
    stage: Literal["compile", "run"]  # The one that the other fields describe: "compile" if that failed.
    exit_code: int
    stdout: bytes
    stderr: bytes
    timed_out: bool
    seconds: float
    files: dict[str, bytes]
