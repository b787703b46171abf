from __future__ import annotations

import contextlib
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from ._connection import Connection
from ._errors import BatonError, InvalidRequest, SandboxNotFound
from ._files import AsyncFiles
from ._messages import decode, encode, from_network, to_result, to_sandbox_info
from ._process import AsyncProcess
from ._values import Network, ProcessInfo, Result, SandboxInfo, Terminal


async def create_sandbox(connection: Connection, spec: Any, id: str) -> AsyncSandbox:
    return AsyncSandbox(connection, await connection.create(id, spec))


async def create_sandboxes(connection: Connection, spec: Any, count: int) -> list[AsyncSandbox]:
    """All of them or none."""
    sandboxes = [AsyncSandbox(connection, uuid.uuid4().hex) for _ in range(count)]

    async def create(index: int) -> None:
        sandboxes[index] = await create_sandbox(connection, spec, sandboxes[index].id)

    try:
        await connection.runtime.gather([create(index) for index in range(count)])
    except BatonError:
        with contextlib.suppress(BatonError):
            await connection.runtime.gather([sandbox.destroy() for sandbox in sandboxes])
        raise
    return sandboxes


class AsyncSandbox:
    """It lives on without this object, until it is destroyed or expires. Leaving a `with` block destroys it."""

    def __init__(self, connection: Connection, id: str) -> None:
        self.id = id
        self._connection = connection
        self._ref = {"id": id}
        self.files = AsyncFiles(connection, self._ref)

    def __repr__(self) -> str:
        return f"<sandbox {self.id}>"

    async def run(self, script: str, *, timeout: float = 60, max_output: int = 1 << 20) -> Result:
        """Runs bash in the sandbox's shell, which keeps its folder, variables and jobs. Commands take turns.

        A command runs once, even if the connection is lost or the service restarts meanwhile.
        """
        command = {"script": encode(script), "timeout_seconds": timeout, "max_output_bytes": max_output}
        request = {"sandbox": self._ref, "call_id": uuid.uuid4().hex, "command": command}
        return to_result(await self._connection.call("SandboxNode/Exec", request))

    async def start(
        self,
        command: str | Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str = "/workspace",
        stdin: bool = False,
        terminal: Terminal | None = None,
        timeout: float | None = None,
    ) -> AsyncProcess:
        """Starts a program, or a string in a new bash. Its standard input is at its end unless `stdin` is true."""
        argv = ["/bin/bash", "-c", command] if isinstance(command, str) else command
        process = {
            "argv": [encode(word) for word in argv],
            "environment": dict(env or {}),
            "folder": encode(cwd),
            "keep_input_open": stdin,
            "terminal": terminal and {"columns": terminal.columns, "rows": terminal.rows},
            "timeout_seconds": timeout,
        }
        request = {"sandbox": self._ref, "process": process}
        events = await self._connection.stream("SandboxProcesses/Start", request, repeatable=False)
        return AsyncProcess(self._connection, self._ref, events)

    async def attach(self, pid: int) -> AsyncProcess:
        """A process that `start` has started, with its output from now on."""
        events = await self._connection.stream("SandboxProcesses/Connect", {"sandbox": self._ref, "pid": pid})
        return AsyncProcess(self._connection, self._ref, events)

    async def processes(self) -> list[ProcessInfo]:
        """Those that `start` has started, and that still run."""
        reply = await self._connection.call("SandboxProcesses/List", self._ref)
        return [ProcessInfo(entry.pid, tuple(map(decode, entry.process.argv))) for entry in reply.processes]

    async def info(self) -> SandboxInfo:
        return to_sandbox_info(await self._update())

    async def set_network(self, network: Network) -> None:
        """Replaces the rules, and closes the connections that they do not allow."""
        await self._update(network=from_network(network))

    async def set_lifetime(self, seconds: float | None) -> None:
        """Counts from now. None is no limit."""
        await self._update(lifetime_seconds=seconds or 0)

    async def pause(self) -> None:
        """Freezes it, and gives its memory back. The next command or use of its files wakes it."""
        if (await self._connection.call("SandboxNode/Pause", {"ids": [self.id]})).paused == 0:
            raise SandboxNotFound(f"there is no sandbox {self.id}")

    async def resume(self) -> None:
        await self._update(wake=True)

    async def snapshot(self, name: str | None = None) -> str:
        """Stores its files as an image, and returns the id. One without a name is collected once it is unused."""
        image: str = (await self._connection.call("SandboxNode/Snapshot", {"sandbox": self._ref, "name": name})).image
        return image

    async def fork(self, count: int = 1) -> list[AsyncSandbox]:
        """New sandboxes with its files and options, and with its processes and shell if it is a virtual machine."""
        if count < 0:
            raise InvalidRequest(f"cannot make {count} forks")
        spec = (await self._update()).spec
        if spec.backend in ("microvm", "vm"):
            request = {"sandbox": self._ref, "with_memory": True}
            spec.memory = (await self._connection.call("SandboxNode/Snapshot", request)).memory
        else:
            spec.image = await self.snapshot()
            spec.ClearField("layers")
        return await create_sandboxes(self._connection, spec, count)

    async def destroy(self) -> None:
        """Does nothing if it has gone."""
        await self._connection.call("SandboxNode/Destroy", self._ref)

    async def _update(self, **changes: Any) -> Any:
        return await self._connection.call("SandboxNode/Update", {"sandbox": self._ref, **changes})

    async def __aenter__(self) -> AsyncSandbox:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.destroy()
