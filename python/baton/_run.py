"""Launching, watching and reading runs, through the `baton` command."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Literal

from ._errors import BatonError, InvalidRequest, RunFailed
from ._records import (
    Audit,
    Rollout,
    RunStatus,
    StepMetrics,
    Verification,
    to_audit,
    to_rollout,
    to_status,
    to_verification,
)
from ._run_folder import is_running

AnyPath = str | os.PathLike[str]
Overrides = Mapping[str, Any]

_POLL_SECONDS = 0.1
_BAD_INPUT = 2
_PREEMPTED = 75


def to_toml(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return json.dumps(os.fspath(value), ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, float):
        return repr(float(value))
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{to_toml(key)} = {to_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(to_toml, value)) + "]"
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers.
        return to_toml(value.tolist())
    raise TypeError(f"a job file cannot hold {value!r}")


def _set_options(overrides: Overrides | None) -> list[str]:
    return [word for key, value in (overrides or {}).items() for word in ("--set", f"{key}={to_toml(value)}")]


def _to_error(exit_code: int, errors: IO[bytes], since: int = 0) -> BatonError:
    errors.seek(max(since, errors.seek(0, os.SEEK_END) - 4000))
    message = errors.read().decode(errors="replace").strip().removeprefix("baton: ")
    kind = InvalidRequest if exit_code == _BAD_INPUT else RunFailed
    return kind(message or f"the baton command ended with status {exit_code}")


class Run:
    """A run's folder, live or dead, whoever started it.

    `command` is the path of `baton`, and defaults to $BATON_COMMAND, or else to the one on PATH.
    """

    def __init__(self, folder: AnyPath, *, command: AnyPath | None = None) -> None:
        self.folder = Path(folder).absolute()
        wanted = os.fspath(command or os.environ.get("BATON_COMMAND") or "baton")
        if (found := shutil.which(wanted)) is None:
            raise InvalidRequest(f"cannot find the command {wanted}; install Baton, or set $BATON_COMMAND to its path")
        self._command = os.path.abspath(found)
        self._launcher: subprocess.Popen[bytes] | None = None

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @staticmethod
    def start(job: AnyPath, out: AnyPath, overrides: Overrides | None = None, *, command: AnyPath | None = None) -> Run:
        """Starts training, and returns once the job runs. It outlives this process, and writes RUN/launcher.log."""
        return Run(out, command=command)._create(["run", Path(job).absolute(), *_set_options(overrides)])

    @staticmethod
    def evaluate(
        job: AnyPath, out: AnyPath, overrides: Overrides | None = None, *, command: AnyPath | None = None
    ) -> Run:
        """As `start`, but it only rolls out and scores."""
        return Run(out, command=command)._create(["eval", Path(job).absolute(), *_set_options(overrides)])

    def branch(self, out: AnyPath, overrides: Overrides | None = None, *, step: int | None = None) -> Run:
        """Starts a new run from a kept checkpoint, by default the latest."""
        options = [*_set_options(overrides), *([] if step is None else ["--step", str(step)])]
        return Run(out, command=self._command)._create(["branch", self.folder, *options])

    def resume(self, overrides: Overrides | None = None) -> Run:
        """Returns this run once it runs again, or has turned out to be finished."""
        self.status()  # A folder that is no run gets no log.
        with (self.folder / "launcher.log").open("a+b") as log:
            self._launch(["resume", self.folder, *_set_options(overrides)], log)
        return self

    def preempt(self, *, only_workers: bool = False) -> RunStatus:
        """Returns once the devices are free."""
        return to_status(self._ask("preempt", *(["--workers"] if only_workers else [])))

    def stop(self) -> RunStatus:
        """Also frees the sandboxes. The run can still be resumed."""
        return to_status(self._ask("stop"))

    def status(self) -> RunStatus:
        return to_status(self._ask("status"))

    def wait(self, timeout: float | None = None) -> RunStatus:
        """Returns once it is finished, preempted or interrupted. Raises RunFailed, or TimeoutError."""
        start = time.monotonic()
        while self._is_running():
            if timeout is not None and time.monotonic() - start >= timeout:
                raise TimeoutError(f"{self.folder} is still running after {timeout} s")
            time.sleep(_POLL_SECONDS)
        status = self.status()
        if status.state == "failed":
            raise RunFailed(f"{self.folder}: {status.error}")
        # Resuming a finished run only prints its result.
        return to_status(self._ask("resume")) if (status.kind, status.state) == ("eval", "finished") else status

    def metrics(self, *, follow: bool = False, warm_start: bool = False) -> Iterator[StepMetrics]:
        """Each step once, in order. With `follow`, it waits for more for as long as the run is running."""
        self.status()
        path = self.folder / ("warm_start.jsonl" if warm_start else "metrics.jsonl")
        step, last_line, offset = 0, b"", 0
        while True:
            may_grow = follow and self._is_running()
            lines: list[bytes] = []
            if path.exists():
                with path.open("rb") as file:
                    # A coordinator that starts writes the file's end again, and perhaps at another length.
                    file.seek(offset - len(last_line))
                    if file.read(len(last_line)) != last_line:
                        last_line, offset = b"", file.seek(0)
                    lines = [line for line in file if line.endswith(b"\n")]
            for line in lines:
                try:
                    values = json.loads(line)
                except ValueError:
                    break  # It was cut and rewritten while we read, or by a power cut.
                last_line, offset = line, offset + len(line)
                if values["step"] > step:
                    step = values.pop("step")
                    yield StepMetrics(step, values)
            if not may_grow:
                return
            time.sleep(_POLL_SECONDS)

    def rollouts(self) -> Iterator[Rollout]:
        """Every rollout so far, unfinished ones too. They are read one at a time."""
        argv: list[AnyPath] = [self._command, "export", self.folder, "--format", "jsonl"]
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as export,
        ):
            assert export.stdout is not None
            yield from (to_rollout(json.loads(line)) for line in export.stdout if line.endswith(b"\n"))
            if export.wait() != 0:
                raise _to_error(export.returncode, errors)

    def verify(self) -> Verification:
        return to_verification(self._ask("verify"))

    def audit(
        self,
        *,
        reverify: Literal["all", "suspects", "none"] = "all",
        threshold: float = 0.5,
        html: AnyPath | None = None,
    ) -> Audit:
        page: list[AnyPath] = [] if html is None else ["--html", Path(html).absolute()]
        self.status()  # The audit would take a folder that is no run for one of logs.
        return to_audit(self._ask("audit", "--reverify", reverify, "--threshold", str(threshold), *page))

    def _is_running(self) -> bool:
        return (self._launcher is not None and self._launcher.poll() is None) or is_running(self.folder)

    def _ask(self, name: str, *options: AnyPath) -> Any:
        """A command that prints its document has answered, even if that answer is a failure."""
        with tempfile.TemporaryFile() as errors:
            argv = [self._command, name, self.folder, "--json", *options]
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, check=False)
            try:
                return json.loads(done.stdout)
            except ValueError:
                raise _to_error(done.returncode, errors) from None

    def _create(self, arguments: list[AnyPath]) -> Run:
        """The run's folder must be empty when the launcher comes to it, so the log begins beside it."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        beside = self.folder.resolve().parent
        descriptor, early = tempfile.mkstemp(prefix=f".{self.folder.name}-", suffix=".log", dir=beside)
        try:
            with os.fdopen(descriptor, "a+b") as log:
                self._launch([*arguments, "--out", self.folder], log)
            try:
                os.link(early, self.folder / "launcher.log")
            except OSError:  # The folder is a file system of its own, or one without hard links.
                os.symlink(early, self.folder / "launcher.log")
                early = ""
        finally:
            if early:
                os.unlink(early)
        return self

    def _launch(self, arguments: list[AnyPath], log: IO[bytes]) -> None:
        since = log.seek(0, os.SEEK_END)
        argv = [self._command, *arguments]
        launcher = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        try:
            while launcher.poll() is None and not self._has_started(launcher.pid):
                time.sleep(_POLL_SECONDS)
        except BaseException:
            launcher.terminate()  # Nobody would hold the run.
            raise
        if launcher.returncode not in (None, 0, _PREEMPTED):
            raise _to_error(launcher.returncode, log, since)
        self._launcher = launcher

    def _has_started(self, pid: int) -> bool:
        if not (is_running(self.folder) and (self.folder / "processes.json").exists()):
            return False
        # `command` may be a script of the user's that does not exec, and all that it starts share its session.
        launchers = [one.pid for one in self.status().processes if one.role == "launcher"]
        try:
            return any(os.getsid(one) == pid for one in launchers)
        except ProcessLookupError:
            return False
