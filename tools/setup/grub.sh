#!/usr/bin/env bash
# Prints the path of a folder with GRUB's boot.img and a core.img that boots /vmlinuz and /initrd of the first partition,
# for the tests of machines with their own disks. The first call makes it from the machine's apt sources. Needs no root.
set -euo pipefail
# shellcheck source=tools/setup/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
# shellcheck source=tools/setup/common.sh
source "$BATON_ROOT/tools/setup/common.sh"

FOLDER=$BATON_CACHE/grub-$(short_hash <"${BASH_SOURCE[0]}")

make_boot_loader() {
  [[ -d $FOLDER ]] && return
  say "fetching GRUB, for the tests (about 15 MB to download, once)"
  local work=$FOLDER.partial
  rm -rf "$work"
  mkdir -p "$work/done"
  cd "$work"
  update_private_apt
  fetch_packages "$work/downloads" grub-pc-bin || die "apt cannot fetch GRUB"
  unpack_packages downloads root
  printf '%s\n' 'set root=(hd0,msdos1)' 'linux /vmlinuz console=ttyS0 quiet no_timer_check' 'initrd /initrd' boot >config
  local libraries=root/usr/lib/x86_64-linux-gnu
  "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" root/usr/bin/grub-mkimage --format i386-pc --prefix / \
    --directory root/usr/lib/grub/i386-pc --config config --output done/core.img biosdisk part_msdos ext2 linux boot
  cp root/usr/lib/grub/i386-pc/boot.img "$work/done"
  mv "$work/done" "$FOLDER"
  rm -rf "$work"
}

[[ -d $FOLDER ]] || with_lock grub make_boot_loader
echo "$FOLDER"
