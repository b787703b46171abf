"""Calls to a service that may be restarting."""

import http.client
import itertools
import json
import ssl
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

import grpc

from ._address import Address, CaFile
from ._errors import BatonError, InvalidRequest, Unavailable, from_status
from ._messages import Fields
from ._protocol import CHANNEL_OPTIONS, bind, message_types
from ._runtime import Replies, Runtime

T = TypeVar("T")

_CREATE = "SandboxNode/Create"
_CHANNEL_OPTIONS = [*CHANNEL_OPTIONS, ("grpc.keepalive_time_ms", 20_000), ("grpc.http2.max_pings_without_data", 0)]


def _translate(method: str, error: Any) -> BatonError:
    return from_status(method, error.code().name, error.details() or error.code().name)


class Stream:
    def __init__(self, method: str, replies: Replies, first: Any) -> None:
        self._method = method
        self._replies = replies
        self._is_open = True
        self.first = first  # None if there was no reply at all.

    async def read(self) -> Any:
        """None at the end, and after `close`."""
        try:
            return await self._replies.read() if self._is_open else None
        except grpc.RpcError as error:
            if not self._is_open:
                return None
            raise _translate(self._method, error) from None

    def close(self) -> None:
        self._is_open = False
        self._replies.cancel()


class Connection:
    def __init__(
        self, runtime: Runtime, url: str, key: str, owner: str | None, patience: float, ca_file: CaFile
    ) -> None:
        self._address = Address(url, ca_file)
        for name, value in [("api_key", key), ("owner", owner or "")]:
            if not (value.isascii() and value.isprintable()):
                raise InvalidRequest(f"{name} must be printable ASCII")
        metadata = {"authorization": key and f"Bearer {key}", "baton-owner": owner}
        self.runtime = runtime
        self._url = url
        self._metadata = tuple((name, value) for name, value in metadata.items() if value)
        self._patience = patience
        self._lock = threading.Lock()
        self._grpc_port: int | None = None
        self._channel: Any = None
        self._is_suspect = True
        self._is_closed = False

    async def call(self, method: str, request: Fields, *, repeatable: bool = True) -> Any:
        message = message_types(method)[0](**request)
        return await self._persist(
            method, lambda channel: self.runtime.result(self._begin(channel.unary_unary, method, message)), repeatable
        )

    async def create(self, id: str, spec: Any) -> str:
        """The id for later calls, which a gateway chooses. A first attempt spares it a search of its nodes."""
        message = message_types(_CREATE)[0](sandbox={"id": id}, spec=spec)
        metadata = itertools.chain([(*self._metadata, ("baton-new", "1"))], itertools.repeat(self._metadata))

        def attempt(channel: Any) -> Awaitable[Any]:
            return self.runtime.result(bind(channel.unary_unary, _CREATE)(message, metadata=next(metadata)))

        return str((await self._persist(_CREATE, attempt, repeatable=True)).id or id)

    async def upload(self, method: str, requests: Callable[[], Iterator[Fields]]) -> Any:
        def attempt(channel: Any) -> Awaitable[Any]:
            messages = (message_types(method)[0](**request) for request in requests())
            return self.runtime.result(self._begin(channel.stream_unary, method, messages))

        return await self._persist(method, attempt, repeatable=True)

    async def stream(self, method: str, request: Fields, *, repeatable: bool = True) -> Stream:
        """Returns once the first reply has come."""
        message = message_types(method)[0](**request)

        async def attempt(channel: Any) -> Stream:
            replies = self.runtime.replies(self._begin(channel.unary_stream, method, message))
            try:
                return Stream(method, replies, await replies.read())
            except BaseException:
                replies.cancel()
                raise

        return await self._persist(method, attempt, repeatable)

    async def close(self) -> None:
        self._is_closed = True
        if self._channel is not None:
            await self.runtime.result(self._channel.close())

    def _begin(self, kind: Any, method: str, request: Any) -> Any:
        return bind(kind, method)(request, metadata=self._metadata)

    async def _persist(self, method: str, attempt: Callable[[Any], Awaitable[T]], repeatable: bool) -> T:
        """A call that is not `repeatable` is tried again only if it was never sent."""
        deadline = None
        while not self._is_closed:
            try:
                return await attempt(await self._connect())
            except Unavailable as error:
                failure, was_sent = error, False
            except grpc.RpcError as error:
                translated = _translate(method, error)
                if not isinstance(translated, Unavailable):
                    raise translated from None
                failure, was_sent = translated, "failed to connect to all addresses" not in str(translated)
            self._is_suspect = True
            deadline = deadline or time.monotonic() + self._patience
            if (was_sent and not repeatable) or time.monotonic() >= deadline:
                raise Unavailable(f"the sandbox service at {self._url} is unavailable: {failure}")
            await self.runtime.sleep(0.1)
        raise InvalidRequest("the client is closed")

    async def _connect(self) -> Any:
        """A service that restarts may come back on another gRPC port."""
        if self._is_suspect:
            port = await self.runtime.offload(self._find_grpc_port)
            with self._lock:
                if port != self._grpc_port:  # The old channel closes with its last call.
                    self._grpc_port = port
                    self._channel = self._address.channel(self.runtime.grpc, port, _CHANNEL_OPTIONS)
                self._is_suspect = False
        return self._channel

    def _find_grpc_port(self) -> int:
        link = self._address.http_connection(timeout=10)
        try:
            link.request("GET", "/health")
            page = link.getresponse().read(1 << 16)
            if b"this port speaks TLS" not in page:
                return int(json.loads(page)["grpc_port"])
        except ssl.SSLCertVerificationError as error:
            raise InvalidRequest(
                f"the certificate of {self._url} is not trusted: {error.verify_message}; ca_file names its authority"
            ) from None
        except ssl.SSLError as error:
            raise Unavailable(f"{error}; if it has no TLS, use http://") from None
        except OSError as error:
            raise Unavailable(str(error)) from None
        except (http.client.HTTPException, ValueError, KeyError, TypeError):
            raise Unavailable("its /health is not that of `baton sandbox serve`") from None
        finally:
            link.close()
        raise InvalidRequest(f"the sandbox service at {self._url} speaks TLS; use https://")
