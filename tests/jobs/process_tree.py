"""Every process that a test has started, however it was orphaned, and what those processes leave behind."""

import contextlib
import ctypes
import os
import signal
import time
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def state_and_parent(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[:2]
        return state, int(parent)
    return None, None


def is_alive(pid):
    return state_and_parent(pid)[0] not in (None, "Z")


def read(pid, name):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    return ""


class ProcessTree:
    """While it is open, orphans are handed to this process instead of init, so none can hide."""

    def __init__(self):
        self.waited_elsewhere = set()
        self.older = set()
        self.older = set(self.alive())
        self.own_cgroups = set(read("self", "cgroup").splitlines())
        self.cgroups = set()
        self.runtime_folders = set()
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def close(self):
        self.kill_all()
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)

    def alive(self):
        table = {int(name): state_and_parent(name) for name in os.listdir("/proc") if name.isdigit()}
        found, parents = [], {os.getpid()}
        while children := {pid for pid, (_, parent) in table.items() if parent in parents} - self.older:
            for pid in children:
                if table[pid][0] != "Z":
                    found.append(pid)
                elif table[pid][1] == os.getpid() and pid not in self.waited_elsewhere:
                    os.waitpid(pid, os.WNOHANG)
            parents = children
        return found

    def named(self, name):
        return [pid for pid in self.alive() if read(pid, "comm").strip() == name]

    def observe(self):
        """Notes the cgroups and folders in use now, so that `leftovers` can look for them."""
        for pid in self.alive():
            self.cgroups |= {line for line in read(pid, "cgroup").splitlines() if "baton" in line} - self.own_cgroups
            words = read(pid, "cmdline").split("\0")
            if "--socket" in words and "--state" in words:
                self.runtime_folders.add(Path(words[words.index("--socket") + 1]).parent)

    def kill_all(self):
        """As a reboot would. Processes in a frozen cgroup die once it is thawed."""
        self.observe()
        deadline = time.monotonic() + 10
        while (pids := self.alive()) and time.monotonic() < deadline:
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            for folder in self._cgroup_folders():
                with contextlib.suppress(OSError), open(folder / "freezer.state", "r+") as state:
                    state.write("THAWED")
            time.sleep(0.01)

    def _cgroup_folders(self):
        root = Path("/sys/fs/cgroup")
        for line in self.cgroups:
            _, controllers, path = line.split(":", 2)
            for mount in [root / controllers] if controllers else [root, root / "unified"]:
                yield mount / path.lstrip("/")

    def leftovers(self):
        mounts = read("self", "mountinfo").splitlines()
        return [
            *(read(pid, "cmdline") for pid in self.alive()),
            *(path for path in [*self._cgroup_folders(), *self.runtime_folders] if path.exists()),
            *(mount for mount in mounts for folder in self.runtime_folders if str(folder) in mount),
        ]
