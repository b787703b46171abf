"""For root: runs a command with the privileges of a GPU user. Its mounts end with it.

without_privileges.py docker [--no-landlock] [--user] -- COMMAND...
    Root, or with --user an ordinary user, under Docker's default capabilities and system-call filter, without cgroups.
without_privileges.py cluster -- COMMAND...
    An ordinary user without subordinate ids, cgroups or /dev/fuse.

An ordinary user can reach each path given with --show, even below a folder of root's.
"""

import argparse
import ctypes
import errno
import os
import struct
from pathlib import Path

NOBODY = 65534
CLONE_NEWNS, ANY_NEW_NAMESPACE = 0x20000, 0x7E020000
MS_RDONLY, MS_BIND, MS_REC, MS_PRIVATE = 1, 0x1000, 0x4000, 0x40000
PR_SET_SECCOMP, PR_CAPBSET_DROP = 22, 24

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, SETPCAP, NET_BIND_SERVICE, NET_RAW, SYS_CHROOT, MKNOD,
# AUDIT_WRITE and SETFCAP.
DOCKER_CAPABILITIES = 0xA80425FB
DOCKER_DENIED_CALLS = {
    "pivot_root": 155, "mount": 165, "umount2": 166, "swapon": 167, "swapoff": 168, "sethostname": 170,
    "setdomainname": 171, "quotactl": 179, "mbind": 237, "set_mempolicy": 238, "get_mempolicy": 239, "add_key": 248,
    "request_key": 249, "keyctl": 250, "unshare": 272, "perf_event_open": 298, "fanotify_init": 300,
    "open_by_handle_at": 304, "setns": 308, "kcmp": 312, "bpf": 321, "userfaultfd": 323, "io_uring_setup": 425,
    "open_tree": 428, "move_mount": 429, "fsopen": 430, "fsconfig": 431, "fsmount": 432, "fspick": 433,
    "pidfd_getfd": 438, "process_madvise": 440, "mount_setattr": 442,
}  # fmt: skip
LANDLOCK_CALLS = [444, 445, 446]
CLONE, CLONE3 = 56, 435

libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount(source, target, flags=0, kind=None, options=None):
    check(libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), options))


def cover(folder, kept):
    """Puts an open, empty folder in its place, with only the paths `kept` in it."""
    handles = {path: os.open(path, os.O_PATH) for path in sorted(kept)}
    mount("tmpfs", folder, kind=b"tmpfs", options=b"mode=755")
    for path, handle in handles.items():
        source = Path(f"/proc/self/fd/{handle}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir(exist_ok=True) if source.is_dir() else path.touch()
        mount(source, path, MS_BIND | MS_REC)


def show(paths):
    def closed_parents(path):
        return [parent for parent in path.parents if parent.stat().st_uid != NOBODY and not parent.stat().st_mode & 1]

    while closed := [parent for path in paths for parent in closed_parents(path)]:
        cover(min(closed), [path for path in paths if min(closed) in path.parents])


def install_filter(denied):
    load, if_equal, if_any, answer, allow, fail = 0x20, 0x15, 0x45, 0x06, 0x7FFF0000, 0x50000
    program = [(load, 0, 0, 0)]
    for call, error in [(CLONE3, errno.ENOSYS), *((call, errno.EPERM) for call in denied)]:
        program += [(if_equal, 0, 1, call), (answer, 0, 0, fail | error)]
    program += [(if_equal, 0, 3, CLONE), (load, 0, 0, 16), (if_any, 0, 1, ANY_NEW_NAMESPACE)]
    program += [(answer, 0, 0, fail | errno.EPERM), (answer, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    check(libc.prctl(PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("machine", choices=["docker", "cluster"])
    parser.add_argument("--no-landlock", action="store_true")
    parser.add_argument("--user", action="store_true")
    parser.add_argument("--show", action="append", type=Path, default=[])
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()

    os.umask(0o022)
    check(libc.unshare(CLONE_NEWNS))
    mount("none", "/", MS_REC | MS_PRIVATE)
    mount("tmpfs", "/sys/fs/cgroup", MS_RDONLY, b"tmpfs")
    cover("/dev", [Path("/dev", name) for name in ["full", "null", "pts", "random", "shm", "tty", "urandom", "zero"]])
    for name, target in {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}.items():
        os.symlink(f"/proc/self/fd{target}", f"/dev/{name}")
    is_user = options.user or options.machine == "cluster"
    if is_user:
        show(options.show)
    if options.machine == "docker":
        install_filter([*DOCKER_DENIED_CALLS.values(), *(LANDLOCK_CALLS if options.no_landlock else [])])
        for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
            if not DOCKER_CAPABILITIES >> capability & 1:
                check(libc.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0))
    if is_user:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    os.execvp(options.command[0], options.command)


if __name__ == "__main__":
    main()
