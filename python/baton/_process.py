from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from ._connection import Connection, Stream
from ._errors import InvalidRequest, ProcessNotFound, SandboxNotFound, Unavailable
from ._messages import Fields, encode
from ._values import Output, ProcessResult, Terminal

_STREAMS: dict[str, Any] = {"output": "stdout", "errors": "stderr", "terminal": "terminal"}
_INPUT_PIECE_BYTES = 256 << 10
_SIGKILL = 9  # The sandbox's, whatever the client's system.


class AsyncProcess:
    """A process of a sandbox. Iterating gives its output as it comes, to one reader at a time.

    It runs on without this object. Leaving a `with` block kills it.
    """

    def __init__(self, connection: Connection, sandbox: Fields, events: Stream) -> None:
        if events.first is None:
            raise Unavailable("the service did not say whether the process has started")
        self.pid: int = events.first.started
        self._connection = connection
        self._ref = {"sandbox": sandbox, "pid": self.pid}
        self._events = events
        self._ended: Any = None
        self._stdout = bytearray()
        self._stderr = bytearray()

    async def read(self) -> Output | None:
        """The next piece of output, or None once the process has ended."""
        while self._ended is None:
            event = await self._events.read()
            if event is None:
                raise InvalidRequest(f"process {self.pid} is detached; attach to it again")
            kind = event.WhichOneof("event")
            if kind in _STREAMS:
                return Output(_STREAMS[kind], getattr(event, kind))
            if kind == "ended":
                self._ended = event.ended
        return None

    async def wait(self) -> ProcessResult:
        """Waits for its end, and collects the output that has not been read."""
        while output := await self.read():
            (self._stderr if output.stream == "stderr" else self._stdout).extend(output.data)
        return ProcessResult(self._ended.exit_code, bytes(self._stdout), bytes(self._stderr), self._ended.timed_out)

    async def send(self, data: str | bytes) -> None:
        """Writes to its standard input or its terminal."""
        content = encode(data)
        for start in range(0, len(content), _INPUT_PIECE_BYTES):
            await self._control(input=content[start : start + _INPUT_PIECE_BYTES])

    async def close_stdin(self) -> None:
        await self._control(close_input=True)

    async def resize(self, terminal: Terminal) -> None:
        await self._control(resize={"columns": terminal.columns, "rows": terminal.rows})

    async def kill(self, signal: int = _SIGKILL) -> None:
        """Does nothing if it has ended."""
        if self._ended is None:
            with contextlib.suppress(ProcessNotFound):
                await self._control(signal=int(signal))

    async def detach(self) -> None:
        """Stops receiving its output, and leaves it running."""
        self._events.close()

    async def _control(self, **action: Any) -> None:
        await self._connection.call("SandboxProcesses/Control", {"process": self._ref, **action}, repeatable=False)

    async def __aiter__(self) -> AsyncIterator[Output]:
        while output := await self.read():
            yield output

    async def __aenter__(self) -> AsyncProcess:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.detach()
        with contextlib.suppress(SandboxNotFound):
            await self.kill()
