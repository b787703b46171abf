"""The API without `await`. Each method has the signature and the documentation of its asynchronous twin."""

from __future__ import annotations

import functools
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from ._address import CaFile
from ._client import AsyncClient
from ._files import AsyncFiles, AsyncWatch
from ._process import AsyncProcess
from ._runtime import Blocking, finish
from ._sandbox import AsyncSandbox
from ._values import FileEvent, Output

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


def _returning(
    wrap: Callable[[R], S], method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]
) -> Callable[Concatenate[Any, P], S]:
    @functools.wraps(method)
    def blocking(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> S:
        return wrap(finish(method(self._twin, *args, **kwargs)))

    return blocking


def _blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> Callable[Concatenate[Any, P], R]:
    return _returning(lambda result: result, method)


class Process:
    __doc__ = AsyncProcess.__doc__

    def __init__(self, twin: AsyncProcess) -> None:
        self._twin = twin
        self.pid = twin.pid

    read = _blocking(AsyncProcess.read)
    wait = _blocking(AsyncProcess.wait)
    send = _blocking(AsyncProcess.send)
    close_stdin = _blocking(AsyncProcess.close_stdin)
    resize = _blocking(AsyncProcess.resize)
    kill = _blocking(AsyncProcess.kill)
    detach = _blocking(AsyncProcess.detach)
    __exit__ = _blocking(AsyncProcess.__aexit__)

    def __enter__(self) -> Process:
        return self

    def __iter__(self) -> Iterator[Output]:
        return iter(self.read, None)


class Watch:
    __doc__ = AsyncWatch.__doc__

    def __init__(self, twin: AsyncWatch) -> None:
        self._twin = twin

    read = _blocking(AsyncWatch.read)
    close = _blocking(AsyncWatch.close)
    __exit__ = _blocking(AsyncWatch.__aexit__)

    def __enter__(self) -> Watch:
        return self

    def __iter__(self) -> Iterator[FileEvent]:
        return iter(self.read, None)


class Files:
    __doc__ = AsyncFiles.__doc__

    def __init__(self, twin: AsyncFiles) -> None:
        self._twin = twin

    read = _blocking(AsyncFiles.read)
    read_text = _blocking(AsyncFiles.read_text)
    write = _blocking(AsyncFiles.write)
    stat = _blocking(AsyncFiles.stat)
    exists = _blocking(AsyncFiles.exists)
    list = _blocking(AsyncFiles.list)
    make_folder = _blocking(AsyncFiles.make_folder)
    move = _blocking(AsyncFiles.move)
    remove = _blocking(AsyncFiles.remove)
    watch = _returning(Watch, AsyncFiles.watch)


def _sandboxes(twins: list[AsyncSandbox]) -> list[Sandbox]:
    return [Sandbox(twin) for twin in twins]


class Sandbox:
    __doc__ = AsyncSandbox.__doc__

    def __init__(self, twin: AsyncSandbox) -> None:
        self._twin = twin
        self.id = twin.id
        self.files = Files(twin.files)

    def __repr__(self) -> str:
        return repr(self._twin)

    run = _blocking(AsyncSandbox.run)
    start = _returning(Process, AsyncSandbox.start)
    attach = _returning(Process, AsyncSandbox.attach)
    processes = _blocking(AsyncSandbox.processes)
    info = _blocking(AsyncSandbox.info)
    set_network = _blocking(AsyncSandbox.set_network)
    set_lifetime = _blocking(AsyncSandbox.set_lifetime)
    pause = _blocking(AsyncSandbox.pause)
    resume = _blocking(AsyncSandbox.resume)
    snapshot = _blocking(AsyncSandbox.snapshot)
    fork = _returning(_sandboxes, AsyncSandbox.fork)
    destroy = _blocking(AsyncSandbox.destroy)
    __exit__ = _blocking(AsyncSandbox.__aexit__)

    def __enter__(self) -> Sandbox:
        return self


class _BlockingClient(AsyncClient):
    _runtime = Blocking()


class Client:
    """As AsyncClient, but its calls block. Threads may share it."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        owner: str | None = None,
        patience: float = 10,
        ca_file: CaFile = None,
    ) -> None:
        self._twin = _BlockingClient(url, api_key, owner=owner, patience=patience, ca_file=ca_file)

    create = _returning(Sandbox, AsyncClient.create)
    get = _returning(Sandbox, AsyncClient.get)
    list = _blocking(AsyncClient.list)
    run = _blocking(AsyncClient.run)
    call = _blocking(AsyncClient.call)
    close = _blocking(AsyncClient.close)
    __exit__ = _blocking(AsyncClient.__aexit__)

    def __enter__(self) -> Client:
        return self
