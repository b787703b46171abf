"""The two ways to wait.

The API is written once, as coroutines that wait only through a Runtime. Those of `Blocking` block instead of
suspending, so `finish` can run them without an event loop, also in a thread that has one.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import grpc

T = TypeVar("T")


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("a blocking call tried to suspend")


class Replies(ABC):
    """Those of a streaming call."""

    def __init__(self, call: Any) -> None:
        self._call = call

    @abstractmethod
    async def read(self) -> Any:
        """None at the end."""

    def cancel(self) -> None:
        self._call.cancel()


class Runtime(ABC):
    grpc: Any  # The module that makes its channels.
    replies: Callable[[Any], Replies]

    @abstractmethod
    async def result(self, call: Any) -> Any:
        """Of what a method of one of its channels has returned."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def offload(self, blocking: Callable[[], T]) -> T: ...

    @abstractmethod
    async def gather(self, work: Sequence[Coroutine[Any, Any, Any]]) -> None:
        """Runs all to their end, side by side, and then raises the first exception if there was one."""


class _BlockingReplies(Replies):
    async def read(self) -> Any:
        return next(self._call, None)


class Blocking(Runtime):
    grpc = grpc
    replies = _BlockingReplies

    async def result(self, call: Any) -> Any:
        return call

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, blocking: Callable[[], T]) -> T:
        return blocking()

    async def gather(self, work: Sequence[Coroutine[Any, Any, Any]]) -> None:
        with ThreadPoolExecutor(16) as pool:
            futures = [pool.submit(finish, piece) for piece in work]
        for future in futures:
            future.result()


class _AsyncioReplies(Replies):
    _reading: "asyncio.Future[Any] | None" = None

    async def read(self) -> Any:
        # Cancelling gRPC's own read would end the call, and a reader that has timed out may want to go on.
        if self._reading is None:
            self._reading = asyncio.ensure_future(self._call.read())
            # Otherwise asyncio would log an error that a reader who has left never asks for.
            self._reading.add_done_callback(lambda reading: reading.cancelled() or reading.exception())
        await asyncio.wait([self._reading])
        reading, self._reading = self._reading, None
        reply = None if reading.cancelled() else reading.result()
        return None if reply is grpc.aio.EOF else reply


class Asyncio(Runtime):
    grpc = grpc.aio
    replies = _AsyncioReplies

    async def result(self, call: Any) -> Any:
        return await call

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, blocking: Callable[[], T]) -> T:
        return await asyncio.to_thread(blocking)

    async def gather(self, work: Sequence[Coroutine[Any, Any, Any]]) -> None:
        for outcome in await asyncio.gather(*work, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
