from __future__ import annotations

import builtins
from collections.abc import AsyncIterator, Iterator

from ._connection import Connection, Stream
from ._errors import FileNotFound
from ._messages import Fields, decode, encode, enum_name, to_file_info
from ._values import FileEvent, FileInfo

_PIECE_BYTES = 1 << 20


class AsyncWatch:
    """Iterating gives the changes to a folder as they happen."""

    def __init__(self, events: Stream) -> None:
        self._events = events

    async def read(self) -> FileEvent | None:
        """The next change, or None once the watch is closed."""
        event = await self._events.read()
        return None if event is None else FileEvent(enum_name(event, "kind"), decode(event.name))

    async def close(self) -> None:
        self._events.close()

    async def __aiter__(self) -> AsyncIterator[FileEvent]:
        while event := await self.read():
            yield event

    async def __aenter__(self) -> AsyncWatch:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncFiles:
    """A sandbox's files. Relative paths start at /workspace."""

    def __init__(self, connection: Connection, sandbox: Fields) -> None:
        self._connection = connection
        self._sandbox = sandbox

    def _ref(self, path: str) -> Fields:
        return {"sandbox": self._sandbox, "path": encode(path)}

    async def read(self, path: str) -> bytes:
        stream = await self._connection.stream("SandboxFiles/Read", self._ref(path))
        pieces, piece = [], stream.first
        try:
            while piece is not None:
                pieces.append(piece.content)
                piece = await stream.read()
        finally:
            stream.close()
        return b"".join(pieces)

    async def read_text(self, path: str, encoding: str = "utf-8") -> str:
        return (await self.read(path)).decode(encoding)

    async def write(self, path: str, content: str | bytes) -> FileInfo:
        """Replaces the file, and creates the folders above it."""
        file, data = self._ref(path), encode(content)

        def pieces() -> Iterator[Fields]:
            yield {"file": file, "content": data[:_PIECE_BYTES]}
            for start in range(_PIECE_BYTES, len(data), _PIECE_BYTES):
                yield {"content": data[start : start + _PIECE_BYTES]}

        return to_file_info(await self._connection.upload("SandboxFiles/Write", pieces))

    async def stat(self, path: str) -> FileInfo:
        return to_file_info(await self._connection.call("SandboxFiles/Stat", self._ref(path)))

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except FileNotFound:
            return False
        return True

    async def list(self, folder: str = ".", *, depth: int = 1) -> builtins.list[FileInfo]:
        reply = await self._connection.call("SandboxFiles/List", {"folder": self._ref(folder), "depth": depth})
        return [to_file_info(file) for file in reply.files]

    async def make_folder(self, path: str) -> FileInfo:
        """Creates the folders above it too. Raises FileExists if it is there."""
        return to_file_info(await self._connection.call("SandboxFiles/MakeFolder", self._ref(path), repeatable=False))

    async def move(self, source: str, destination: str) -> FileInfo:
        request = {"source": self._ref(source), "destination": encode(destination)}
        return to_file_info(await self._connection.call("SandboxFiles/Move", request, repeatable=False))

    async def remove(self, path: str) -> None:
        """Removes everything below it too. A missing file is no error."""
        await self._connection.call("SandboxFiles/Remove", self._ref(path))

    async def watch(self, folder: str = ".", *, recursive: bool = False) -> AsyncWatch:
        request = {"folder": self._ref(folder), "recursive": recursive}
        return AsyncWatch(await self._connection.stream("SandboxFiles/Watch", request))
