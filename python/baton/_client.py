from __future__ import annotations

import builtins
import os
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from ._address import CaFile
from ._connection import Connection
from ._messages import encode, from_options, strings, to_call_result, to_result, to_sandbox_info
from ._runtime import Asyncio, Runtime
from ._sandbox import AsyncSandbox, create_sandbox
from ._values import CallResult, Result, SandboxInfo, SandboxOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncClient:
    """A client of `baton sandbox serve`, for one event loop. It connects at its first call.

    `url` defaults to $BATON_URL or http://127.0.0.1:8642, and `api_key` to $BATON_API_KEY. A client sees the sandboxes
    of those that name the same `owner`. A call waits for a service that is away for `patience` seconds.
    `ca_file`, or else $BATON_CA_FILE, holds the authorities to trust for an https:// URL, in place of the system's.
    """

    _runtime: ClassVar[Runtime] = Asyncio()

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        owner: str | None = None,
        patience: float = 10,
        ca_file: CaFile = None,
    ) -> None:
        url = url or os.environ.get("BATON_URL") or "http://127.0.0.1:8642"
        key = os.environ.get("BATON_API_KEY", "") if api_key is None else api_key
        self._connection = Connection(
            self._runtime, url, key.strip(), owner, patience, ca_file or os.environ.get("BATON_CA_FILE")
        )

    async def create(self, **options: Unpack[SandboxOptions]) -> AsyncSandbox:
        return await create_sandbox(self._connection, from_options(options), uuid.uuid4().hex)

    async def get(self, id: str) -> AsyncSandbox:
        """Reconnects to a sandbox, without waking it."""
        sandbox = AsyncSandbox(self._connection, id)
        await sandbox.info()
        return sandbox

    async def list(self, *, labels: Mapping[str, str] | None = None) -> builtins.list[SandboxInfo]:
        """The sandboxes that have all of `labels`, oldest first."""
        found = map(to_sandbox_info, (await self._connection.call("SandboxNode/List", {})).sandboxes)
        wanted = [info for info in found if (labels or {}).items() <= info.labels.items()]
        return sorted(wanted, key=lambda info: info.created)

    async def run(
        self, script: str, *, timeout: float = 60, max_output: int = 1 << 20, **options: Unpack[SandboxOptions]
    ) -> Result:
        """Runs bash in a sandbox of its own."""
        command = {"script": encode(script), "timeout_seconds": timeout, "max_output_bytes": max_output}
        request = {"spec": from_options(options), "command": command}
        return to_result(await self._connection.call("SandboxNode/RunOnce", request))

    async def call(
        self,
        code: str,
        *,
        language: str = "python",
        stdin: str | bytes = b"",
        timeout: float = 10,
        compile_timeout: float = 10,
        fetch: Sequence[str] = (),
        **options: Unpack[SandboxOptions],
    ) -> CallResult:
        """Runs a program in a sandbox that was started in advance, and returns the files in `fetch` with its result."""
        request = {
            "spec": from_options(options),
            "language": language,
            "code": encode(code),
            "input": encode(stdin),
            "run_timeout_seconds": timeout,
            "compile_timeout_seconds": compile_timeout,
            "fetch_files": strings("fetch", fetch),
        }
        return to_call_result(await self._connection.call("FnCall/Call", request))

    async def close(self) -> None:
        """Its sandboxes live on."""
        await self._connection.close()

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
