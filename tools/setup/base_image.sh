#!/usr/bin/env bash
# Builds the default sandbox image, baton/base, from the machine's apt sources. Needs no root: packages are unpacked,
# their maintainer scripts are not run, and `configure` does the part of their work that a sandbox needs.
# The image is named after this file's checksum, so any edit makes a new one.
set -euo pipefail
# shellcheck source=tools/setup/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
# shellcheck source=tools/setup/install.sh
source "$BATON_ROOT/tools/setup/install.sh"

PACKAGES=(base-files bash coreutils dash debianutils diffutils findutils git grep gzip hostname libc-bin mawk
  ncurses-base patch procps python3 python3-pytest sed tar tzdata util-linux)

configure() {
  cd "$1"
  mkdir -p media mnt opt srv usr/local/{bin,etc,include,lib,sbin,share,src}
  printf '%s\n' root:x:0:0:root:/root:/bin/bash nobody:x:65534:65534:nobody:/nonexistent:/bin/false >etc/passwd
  printf '%s\n' root:x:0: nogroup:x:65534: >etc/group
  printf '%s\n' '127.0.0.1 localhost sandbox' '::1 localhost' >etc/hosts
  printf '%s\n' 'passwd: files' 'group: files' 'hosts: files dns' >etc/nsswitch.conf
  printf '%s\n' '[user]' 'name = Agent' 'email = agent@sandbox' '[init]' 'defaultBranch = main' >etc/gitconfig
  ln -sf mawk usr/bin/awk
  ln -sf python3 usr/bin/python
  [[ -e usr/bin/pytest ]] || ln -s pytest-3 usr/bin/pytest
  [[ -e usr/bin/which ]] || ln -sf which.debianutils usr/bin/which
  PATH=$PATH:/usr/sbin:/sbin ldconfig -r "$PWD"
  rm -f usr/lib/python3*/sitecustomize.py # An absolute link, which here would lead to the host's file.
  # Otherwise each sandbox would compile what it imports, and record the results as its own changes.
  local libraries=$PWD/usr/lib/x86_64-linux-gnu
  PYTHONHOME=$PWD/usr "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" usr/bin/python3 -S -m compileall \
    -q -f -s "$PWD" -p / "$PWD"/usr/lib/python3* >&2
}

build_image() {
  [[ -d $BATON_BASE_IMAGE ]] && return
  say "building the sandbox image baton/base (about 70 MB to download, once)"
  local work=$BATON_BASE_IMAGE.partial
  umask 022
  rm -rf "$work"
  mkdir -p "$work"
  chmod 700 "${work%/*}"
  update_private_apt
  fetch_packages "$work/downloads" "${PACKAGES[@]}" ||
    die "apt cannot fetch the packages of the sandbox image; on Ubuntu, enable the universe component"
  unpack_packages "$work/downloads" "$work/root"
  (unset "${!PYTHON@}" SOURCE_DATE_EPOCH && configure "$work/root")
  # Sandboxes that root starts run as this user. Where it does not exist, they run as we do.
  if ((EUID == 0)); then chown --recursive --no-dereference 65534:65534 "$work/root" 2>/dev/null || true; fi
  sync --file-system "$work"
  mv "$work/root" "$BATON_BASE_IMAGE"
  rm -rf "$work"
}

[[ -d $BATON_BASE_IMAGE ]] || with_lock image build_image
