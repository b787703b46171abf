"""A private certificate authority for tests of TLS."""

import ipaddress
import ssl
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

_NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]


def _openssl(*arguments):
    subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True)


def _alternative_name(host):
    try:
        return f"IP:{ipaddress.ip_address(host)}"
    except ValueError:
        return f"DNS:{host}"


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path

    @property
    def flags(self):
        return ["--tls-cert", str(self.certificate), "--tls-key", str(self.key)]


class Authority:
    """Keeps its files in a new folder under `parent`. Clients trust `certificate`."""

    def __init__(self, parent):
        self._folder = Path(tempfile.mkdtemp(prefix="authority-", dir=parent))
        self.certificate = self._folder / "ca.pem"
        self._key = self._folder / "ca.key"
        _openssl(
            *["req", "-x509", *_NEW_KEY, "-keyout", self._key, "-out", self.certificate, "-days", 2],
            *["-subj", f"/CN={self._folder.name}", "-addext", "keyUsage=critical,keyCertSign"],
        )

    def issue(self, *hosts, days=2):
        """A server's certificate for these names and addresses, or for loopback. With `days` 0 it has expired."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        identity = Identity(folder / "server.pem", folder / "server.key")
        names = ",".join(map(_alternative_name, hosts or ["localhost", "127.0.0.1", "::1"]))
        request, extensions = folder / "request", folder / "extensions"
        extensions.write_text(f"subjectAltName={names}\nauthorityKeyIdentifier=keyid\nbasicConstraints=CA:FALSE\n")
        _openssl("req", "-new", *_NEW_KEY, "-keyout", identity.key, "-out", request, "-subj", "/CN=server")
        _openssl(
            *["x509", "-req", "-in", request, "-CA", self.certificate, "-CAkey", self._key, "-CAcreateserial"],
            *["-days", days, "-extfile", extensions, "-out", identity.certificate],
        )
        return identity

    def client_context(self):
        return ssl.create_default_context(cafile=self.certificate)
