"""A bootable disk as a user might have one: GRUB, a kernel, an initrd, and BusyBox's init with a service."""

import shutil
import struct
import subprocess
from pathlib import Path

from tests.sandbox.backends import MIB, vm_runtime
from tests.sandbox.machines import ROOT, setup_paths

EARLY_INIT = """#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in /boot-modules/*; do /busybox insmod $module; done
/busybox mkdir /new
/busybox mount -t ext4 /dev/vda1 /new
exec /busybox switch_root /new /sbin/init
"""
# The last line is the one of docs/vms.md.
INITTAB = """::sysinit:/busybox mount -t proc proc /proc
::sysinit:/busybox mount -t sysfs sys /sys
::sysinit:/busybox mount -t devtmpfs dev /dev
::sysinit:/busybox hostname own-system
::respawn:/bin/sleep 999999
::once:/bin/sh -c 'cp /dev/vdb /baton-guest && chmod +x /baton-guest && exec /baton-guest vm'
"""


def make_disk(programs, work, path):
    tools = Path(vm_runtime(programs)) / "root"
    libraries = tools / "usr/lib/x86_64-linux-gnu"

    def tool(name, *arguments):
        subprocess.run(
            [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, tools / name, *arguments], check=True
        )

    root, early, raw = work / "root", work / "early", work / "raw"
    skipped = shutil.ignore_patterns("python3*", "perl*", "git*", "gconv", "zoneinfo")
    shutil.copytree(*setup_paths("BATON_BASE_IMAGE"), root, symlinks=True, ignore=skipped)
    for folder in (early, root / "dev", root / "proc", root / "sys", root / "workspace"):
        folder.mkdir(exist_ok=True)
    for folder in (early, root):
        shutil.copy(tools / "usr/bin/busybox", folder)
    (root / "sbin/init").symlink_to("/busybox")
    (root / "etc/inittab").write_text(INITTAB)
    (root / "workspace/from-disk").write_text("shipped\n")
    (early / "init").write_text(EARLY_INIT)
    (early / "init").chmod(0o755)
    archive = subprocess.check_output([early / "busybox", "cpio", "-oH", "newc"], input=b"init\nbusybox\n", cwd=early)
    (root / "initrd").write_bytes((tools / "boot/initrd").read_bytes() + archive)
    shutil.copy(tools / "boot/vmlinuz", root)

    grub = Path(subprocess.check_output([ROOT / "tools/setup/grub.sh"], text=True).strip())
    size = 200 * MIB
    partition = struct.pack("<B3xB3xII", 0x80, 0x83, MIB // 512, size // 512)
    with raw.open("wb") as disk:
        disk.write((grub / "boot.img").read_bytes()[:446] + partition.ljust(64, b"\0") + b"\x55\xaa")
        disk.write((grub / "core.img").read_bytes())
        disk.truncate(MIB + size)
    tool("usr/sbin/mke2fs", "-qF", "-t", "ext2", "-E", f"offset={MIB}", "-d", root, raw, f"{size >> 10}k")
    tool("usr/bin/qemu-img", "convert", "-O", "qcow2", raw, path)
    shutil.rmtree(work)
