"""The parts of a run's folder that are read directly. All else is asked of the `baton` command."""

import fcntl
import struct
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")  # struct flock: type, whence, start, length, pid.


def is_running(run: Path) -> bool:
    """Whether a launcher holds its lock. Testing it so never turns one away."""
    try:
        with (run / "lock").open("rb") as lock:
            # F_OFD_GETLK, which a Python built with old headers does not name.
            holder = fcntl.fcntl(lock, 36, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    except (FileNotFoundError, NotADirectoryError):
        return False
    return bool(_FLOCK.unpack(holder)[0] != fcntl.F_UNLCK)


def coordinator_address(run: Path) -> str | None:
    try:
        return (run / "coordinator").read_text().strip()
    except FileNotFoundError:
        return None
