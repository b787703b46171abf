"""Between the package's values and the service's messages. A message that is sent is a dict of its fields."""

import posixpath
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any, get_args

from ._errors import InvalidRequest
from ._values import CallResult, CpuClass, FileInfo, Limits, Network, Result, SandboxInfo, SandboxOptions

Fields = dict[str, Any]


def encode(text: str | bytes) -> bytes:
    """With `decode`, this keeps names that are not UTF-8 intact, as the os module does."""
    return text.encode(errors="surrogateescape") if isinstance(text, str) else bytes(text)


def decode(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def strings(name: str, values: Sequence[str]) -> list[str]:
    if isinstance(values, str):
        raise TypeError(f"{name} takes a list of strings, and {values!r} is one string")
    return list(values)


def enum_name(message: Any, field: str) -> Any:
    return message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name.lower()


def from_network(network: Network | None) -> Fields | None:
    if network is None:
        return None
    return {"allow": strings("allow", network.allow), "deny": strings("deny", network.deny)}


def from_files(files: Mapping[str, str | bytes]) -> list[Fields]:
    return [{"path": encode(posixpath.join("/workspace", path)), "content": encode(files[path])} for path in files]


def from_options(options: SandboxOptions) -> Fields:
    if unknown := sorted(options.keys() - SandboxOptions.__annotations__.keys()):
        raise TypeError(f"a sandbox has no option {unknown[0]!r}; it has {', '.join(SandboxOptions.__annotations__)}")
    cpu_class = options.get("cpu_class", "normal")
    if cpu_class not in get_args(CpuClass):
        raise InvalidRequest(f"there is no CPU class {cpu_class!r}; use {', '.join(get_args(CpuClass))}")
    limits = options.get("limits", Limits())
    return {
        "image": options.get("image"),
        "layers": strings("layers", options.get("layers", ())),
        "backend": options.get("backend"),
        "disk": options.get("disk"),
        "limits": {"memory_bytes": limits.memory, "disk_bytes": limits.disk, "pids": limits.pids, "cpus": limits.cpus},
        "network": from_network(options.get("network")),
        "cpu_class": cpu_class.upper(),
        "merge_pages": options.get("merge_pages"),
        "environment": dict(options.get("env", {})),
        "files": from_files(options.get("files", {})),
        "labels": dict(options.get("labels", {})),
        "idle_pause_seconds": options.get("idle_pause"),
        "ttl_seconds": options.get("ttl"),
        "lifetime_seconds": options.get("lifetime"),
        "pause_at_end": options.get("pause_at_end"),
    }


def to_sandbox_info(info: Any) -> SandboxInfo:
    spec, limits = info.spec, info.spec.limits
    return SandboxInfo(
        id=info.id,
        state="paused" if info.paused else "idle" if info.idle else "running",
        image=spec.image or "baton/base",
        layers=tuple(spec.layers),
        backend=spec.backend or "container",
        limits=Limits(limits.memory_bytes, limits.disk_bytes, limits.pids, limits.cpus or None),
        network=Network(tuple(spec.network.allow), tuple(spec.network.deny)) if spec.HasField("network") else None,
        cpu_class=enum_name(spec, "cpu_class"),
        labels=dict(spec.labels),
        created=datetime.fromtimestamp(info.created, timezone.utc),
        ends=datetime.fromtimestamp(info.ends, timezone.utc) if info.ends else None,
    )


def to_result(result: Any) -> Result:
    return Result(
        exit_code=result.exit_code,
        output=result.output,
        omitted_bytes=result.omitted_bytes,
        timed_out=result.timed_out,
        out_of_memory=result.out_of_memory,
        crashed=result.environment_crashed,
        seconds=result.seconds,
    )


def to_file_info(info: Any) -> FileInfo:
    target = decode(info.link_target) or None
    return FileInfo(decode(info.path), enum_name(info, "kind"), info.size, info.mode, info.mtime_nanos, target)


def to_call_result(reply: Any) -> CallResult:
    has_run = reply.HasField("run")
    stage = reply.run if has_run else reply.compile
    return CallResult(
        stage="run" if has_run else "compile",
        exit_code=stage.exit_code,
        stdout=stage.output,
        stderr=stage.errors,
        timed_out=stage.timed_out,
        seconds=stage.seconds,
        files=dict(reply.files),
    )
