"""An external trainer's lease, and the calls of proto/worker.proto that it makes under it."""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc

from ._errors import BatonError, InvalidRequest, LeaseLost, ServiceFailure, Unavailable
from ._protocol import CHANNEL_OPTIONS, bind, message_types


def _dial(address: str) -> Any:
    """On a cluster the address is tls://HOST:PORT/FOLDER, and each end shows the identity in that folder."""
    if not address.startswith("tls://"):
        return grpc.insecure_channel(address, CHANNEL_OPTIONS)
    endpoint, _, folder = address.removeprefix("tls://").partition("/")
    certificate, key = (Path("/", folder, name).read_bytes() for name in ("identity.pem", "identity.key"))
    options = [*CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", "baton-run"), ("grpc.keepalive_time_ms", 20_000)]
    return grpc.secure_channel(endpoint, grpc.ssl_channel_credentials(certificate, key, certificate), options)


def _begin(channel: Any, method: str, timeout: float | None = None, **fields: Any) -> Any:
    request = message_types(f"Coordinator/{method}")[0](**fields)
    return bind(channel.unary_unary, f"Coordinator/{method}").future(request, timeout=timeout)


def _to_error(error: Any) -> BatonError:
    code, message = error.code().name, error.details()
    if code in ("UNAVAILABLE", "CANCELLED"):
        return Unavailable(f"the run's coordinator is gone: {message}")
    if code == "FAILED_PRECONDITION":
        return LeaseLost(f"the coordinator has dismissed this trainer, and the job's output says why: {message}")
    return InvalidRequest(message) if code == "INVALID_ARGUMENT" else ServiceFailure(message)


class Lease:
    """A thread keeps it alive, however long a step takes. Calls raise Unavailable once the coordinator is gone."""

    @staticmethod
    def take(address: str, on_notice: Callable[[], None]) -> Lease | None:
        """None if no coordinator admits workers there now."""
        channel = _dial(address)
        pid = int(os.environ.get("BATON_TRAINER_PID", os.getpid()))
        try:
            # With no deadline: a lease that was granted after one would lapse, and have this process killed.
            call = _begin(channel, "Join", trainer=True, external_trainer=True, host=socket.gethostname(), pid=pid)
            return Lease(channel, call.result(), on_notice)
        except grpc.RpcError as error:
            channel.close()
            if isinstance(failure := _to_error(error), Unavailable):
                return None
            raise failure from None

    def __init__(self, channel: Any, granted: Any, on_notice: Callable[[], None]) -> None:
        self.epoch: int = granted.epoch
        self.spec = granted.spec
        self._channel = channel
        self._on_notice = on_notice
        self._lock = threading.Lock()
        self._has_left = False
        self._loss: BatonError | None = None
        self._heartbeat = self.begin("Heartbeat")
        threading.Thread(target=self._keep_alive, name="baton-heartbeat", daemon=True).start()

    def begin(self, method: str, timeout: float | None = None, **fields: Any) -> Any:
        return _begin(self._channel, method, timeout, epoch=self.epoch, **fields)

    def result(self, call: Any, timeout: float | None = None) -> Any:
        """None if it has not come within `timeout`."""
        try:
            return call.result(timeout)
        except grpc.FutureTimeoutError:
            return None
        except grpc.RpcError as error:
            # A new coordinator refuses this lease too, but the heartbeat saw the old one go.
            raise self._loss or _to_error(error) from None

    def call(self, method: str, **fields: Any) -> Any:
        return self.result(self.begin(method, **fields))

    def raise_if_dismissed(self) -> None:
        if isinstance(self._loss, LeaseLost):
            raise self._loss

    def leave(self) -> None:
        """Cancelling a heartbeat ends the lease, but only if the coordinator had received it."""
        with self._lock:
            if self._has_left:
                return
            self._has_left = True
            self._heartbeat.cancel()
        for _ in range(10):
            if self.begin("Heartbeat", timeout=0.3).code().name not in ("OK", "DEADLINE_EXCEEDED"):
                break
        self._channel.close()

    def _keep_alive(self) -> None:
        try:
            while True:
                if self._heartbeat.result().preempted:
                    self._on_notice()
                with self._lock:
                    if self._has_left:
                        return
                    self._heartbeat = self.begin("Heartbeat")
        except grpc.FutureCancelledError:
            pass
        except grpc.RpcError as error:
            self._loss = _to_error(error)
