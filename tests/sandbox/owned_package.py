"""A `file:` repository for apt, with one package whose files and maintainer script use other owners than root."""

import hashlib
import io
import tarfile

CONTROL = b"Package: owned\nVersion: 1\nArchitecture: all\nMaintainer: Nobody <nobody@localhost>\nDescription: Test\n"
AFTER_INSTALL = b"""#!/bin/sh -e
groupadd --system daemons
useradd --system --gid daemons --create-home --home-dir /var/lib/owned owned
chown -R owned:daemons /usr/share/owned
install -d -o owned -g daemons -m 750 /var/log/owned
setpriv --reuid owned --regid daemons --clear-groups touch /var/log/owned/started
"""


def archive(members):
    """`members` maps a path to (content, or None for a folder; mode; owner)."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path, (content, mode, owner) in members.items():
            info = tarfile.TarInfo(path)
            info.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
            info.mode, info.uid, info.gid, info.size = mode, owner, owner, len(content or b"")
            tar.addfile(info, io.BytesIO(content or b""))
    return data.getvalue()


def write_repository(folder):
    """Also writes the package's files as files.tar."""
    files = archive(
        {
            "./usr/": (None, 0o755, 0),
            "./usr/share/": (None, 0o755, 0),
            "./usr/share/owned/": (None, 0o750, 1234),
            "./usr/share/owned/note": (b"installed\n", 0o440, 1234),
            "./usr/share/owned/tool": (b"#!/bin/sh\n", 0o2755, 42),
        }
    )
    control = archive({"./control": (CONTROL, 0o644, 0), "./postinst": (AFTER_INSTALL, 0o755, 0)})
    package = b"!<arch>\n"
    for name, content in {"debian-binary": b"2.0\n", "control.tar": control, "data.tar": files}.items():
        package += f"{name:16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(content):<10}`\n".encode()
        package += content + b"\n" * (len(content) % 2)
    index = f"Filename: ./owned.deb\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n"
    folder.mkdir(parents=True)
    (folder / "files.tar").write_bytes(files)
    (folder / "owned.deb").write_bytes(package)
    (folder / "Packages").write_bytes(CONTROL + index.encode())
