"""Where a sandbox service is, and how it is told from an impostor."""

import codecs
import http.client
import ipaddress
import os
import ssl
import urllib.parse
from pathlib import Path
from typing import Any

import grpc

from ._errors import InvalidRequest

CaFile = str | os.PathLike[str] | None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _read_authorities(path: str | os.PathLike[str]) -> str:
    """Without the comments between the certificates, which need not be ASCII."""
    data = Path(path).read_bytes()
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return "".join(f"{line}\n" for line in data.decode(encoding, "replace").splitlines() if line.isascii())


class Address:
    def __init__(self, url: str, ca_file: CaFile) -> None:
        try:
            parts = urllib.parse.urlsplit(url if "://" in url else f"//{url}")
            self._host, port = parts.hostname or "", parts.port
        except ValueError as error:
            raise InvalidRequest(f"{url!r} is not a URL: {error}") from None
        if parts.scheme not in ("", "http", "https") or not self._host or parts.path.strip("/"):
            raise InvalidRequest(f"{url!r} is not as https://HOST:PORT or http://HOST:PORT, with no path")
        is_local = _is_loopback(self._host)
        if parts.scheme == "http" and not is_local:
            raise InvalidRequest(
                f"keys and files would travel to {self._host} in the clear; use https://, and give the service "
                "--tls-cert and --tls-key"
            )
        has_tls = parts.scheme == "https" or (not parts.scheme and (bool(ca_file) or not is_local))
        self._port = port or (443 if has_tls else 80)
        self._context: ssl.SSLContext | None = None
        self._credentials: Any = None
        if has_tls:
            self._trust(ca_file)

    def _trust(self, ca_file: CaFile) -> None:
        # Left to itself, gRPC would trust a list of its own and not the system's.
        path = ca_file or ssl.get_default_verify_paths().cafile
        try:
            authorities = _read_authorities(path) if path else None
            if ca_file and not authorities:
                raise ValueError("it holds no certificate in PEM")
            self._context = ssl.create_default_context(cadata=authorities if ca_file else None)
        except (OSError, ValueError) as error:
            raise InvalidRequest(f"cannot trust the authorities in {path}: {error}") from None
        self._credentials = grpc.ssl_channel_credentials(authorities.encode() if authorities else None)

    def http_connection(self, timeout: float) -> http.client.HTTPConnection:
        if self._context is None:
            return http.client.HTTPConnection(self._host, self._port, timeout=timeout)
        return http.client.HTTPSConnection(self._host, self._port, timeout=timeout, context=self._context)

    def channel(self, grpc_module: Any, port: int, options: Any) -> Any:
        target = f"dns:///[{self._host}]:{port}" if ":" in self._host else f"dns:///{self._host}:{port}"
        if self._credentials is None:
            return grpc_module.insecure_channel(target, options)
        return grpc_module.secure_channel(target, self._credentials, options)
