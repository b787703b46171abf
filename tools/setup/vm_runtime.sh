# shellcheck shell=bash
# The body of baton-vm-setup, which the build puts after common.sh so that a release has it whole.
# Prints the folder that virtual machines are run from. The first call makes it from the machine's apt sources:
#
#   root/      QEMU with its libraries, and the tools that make disks. It is the image of QEMU's container
#   root/boot  the guest's kernel as vmlinuz, and as initrd its first file system, which lacks only /init
#   modules/   all of that kernel's modules
#
# It is named after the program's checksum, so any edit makes a new one.
set -euo pipefail
BATON_CACHE=${BATON_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/baton}
RUNTIME=$BATON_CACHE/vm/runtime-$(sha256sum <"${BASH_SOURCE[0]}" | cut -c1-12)

# What a guest needs before it can load any other.
BOOT_MODULES=(virtio_pci virtio_console virtio_blk virtio_net virtio_balloon virtio_pmem nd_pmem pvpanic_pci crc32c
  ext4 erofs overlay)

# dependencies PATTERN PACKAGE...
dependencies() {
  with_private_lists apt-cache depends --important "${@:2}" 2>/dev/null | sed -n "s/^ *Depends: \($1[^ ]*\)$/\1/p"
}

# Debian's kernel for clouds, or else Ubuntu's, whose modules are in packages of their own.
kernel_packages() {
  local image
  dependencies linux-image- linux-image-cloud-amd64 | grep . && return
  image=$(dependencies 'linux-\(image\|modules\)-' linux-image-generic | grep .) || return
  echo "$image"
  dependencies linux-modules- "$(grep ^linux-image- <<<"$image")"
}

# Without their own dependencies, which would bring sound, graphics and boot loaders.
fetch() {
  local kernel needed
  update_private_apt
  mapfile -t kernel < <(kernel_packages)
  mapfile -t needed < <(dependencies lib qemu-system-x86 qemu-utils e2fsprogs kmod)
  ((${#kernel[@]} && ${#needed[@]})) && fetch_packages "$1" "${needed[@]}" &&
    (cd "$1" && private_apt download qemu-system-{x86,common,data} qemu-utils seabios e2fsprogs kmod busybox-static \
      "${kernel[@]}" >&2)
}

# kmod NAME ARGUMENTS..., from the root in the working directory.
kmod() {
  local libraries=$PWD/root/usr/lib/x86_64-linux-gnu
  "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --argv0 "$1" root/usr/bin/kmod "${@:2}"
}

# The guest loads the files in /boot-modules in the order of their names.
make_initrd() {
  local version=$1 name module count=10
  mkdir -p initrd/{boot-modules,dev,lib/modules,proc,sbin,sys}
  cp root/usr/bin/busybox initrd/sbin/modprobe
  for name in "${BOOT_MODULES[@]}"; do
    kmod modprobe --config /dev/null --dirname "$PWD/root" --set-version "$version" --show-depends "$name"
  done | awk '$1 == "insmod" && !seen[$2]++' | while read -r _ module _; do
    name=initrd/boot-modules/$((++count))-${module##*/}
    case $module in
    *.xz) root/usr/bin/busybox xzcat "${module% }" >"${name%.xz}" ;;
    *.zst) zstd --decompress --stdout "${module% }" >"${name%.zst}" ;;
    *) cp "${module% }" "$name" ;;
    esac
  done
  (cd initrd && find . | ../root/usr/bin/busybox cpio -o -H newc -R 0:0 2>/dev/null) >root/boot/initrd
}

build_runtime() {
  [[ -d $RUNTIME ]] && return
  command -v apt-get >/dev/null || die "virtual machines need apt-get, to fetch QEMU and a kernel"
  say "fetching QEMU and a guest kernel (about 70 MB to download, once)"
  local work=$RUNTIME.partial version
  umask 022
  rm -rf "$work"
  mkdir -p "$work"
  cd "$work"
  fetch "$work/downloads" || die "apt cannot fetch QEMU and a kernel; check the network and the apt sources"
  unpack_packages downloads root --exclude='./usr/lib/*/gconv'
  version=$(ls root/usr/lib/modules)
  mv "root/boot/vmlinuz-$version" root/boot/vmlinuz
  chmod 644 root/boot/vmlinuz
  kmod depmod --basedir "$work/root" "$version" 2>/dev/null
  make_initrd "$version"
  mv root/usr/lib/modules modules
  echo 'nameserver 127.0.0.1' >root/etc/resolv.conf # The relay's, to which QEMU passes a guest's questions.
  rm -rf downloads initrd
  # Containers that root starts run as this user. Where it does not exist, they run as we do.
  if ((EUID == 0)); then chown --recursive --no-dereference 65534:65534 root 2>/dev/null || true; fi
  sync --file-system "$work"
  mv "$work" "$RUNTIME"
}

[[ -d $RUNTIME ]] || with_lock vm build_runtime
echo "$RUNTIME"
