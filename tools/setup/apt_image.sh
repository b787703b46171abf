#!/usr/bin/env bash
# Prints the path of a small root folder with apt, dpkg and useradd, for tests. The first call unpacks it from the
# machine's apt sources. Needs no root. It is named after this file's checksum, so any edit makes a new one.
set -euo pipefail
# shellcheck source=tools/setup/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
# shellcheck source=tools/setup/install.sh
source "$BATON_ROOT/tools/setup/install.sh"

PACKAGES=(apt bash coreutils dash diffutils dpkg libc-bin passwd tar util-linux)
IMAGE=$BATON_CACHE/test-images/apt-$(short_hash <"${BASH_SOURCE[0]}")

build_image() {
  [[ -d $IMAGE ]] && return
  say "building an image with apt, for the tests (about 25 MB to download, once)"
  local work=$IMAGE.partial
  umask 022
  rm -rf "$work"
  mkdir -p "$work"
  chmod 700 "${work%/*}"
  update_private_apt
  fetch_packages "$work/downloads" "${PACKAGES[@]}" || die "apt cannot fetch the packages of the test image"
  unpack_packages "$work/downloads" "$work/root" --exclude='./usr/lib/*/gconv'
  cd "$work/root"
  mkdir -p home root
  : >var/lib/dpkg/status
  # apt drops its privileges only if it has a user to become.
  printf '%s\n' root:x:0:0:root:/root:/bin/bash _apt:x:42:65534::/nonexistent:/bin/false >etc/passwd
  printf '%s\n' root:x:0: nogroup:x:65534: >etc/group
  printf '%s\n' 'root:*:19000:0:99999:7:::' '_apt:*:19000:0:99999:7:::' >etc/shadow
  # As in base_image.sh.
  if ((EUID == 0)); then chown --recursive --no-dereference 65534:65534 . 2>/dev/null || true; fi
  mv "$work/root" "$IMAGE"
  rm -rf "$work"
}

[[ -d $IMAGE ]] || with_lock image build_image
echo "$IMAGE"
