#!/usr/bin/env bash
# Prints the path of the distribution's docker-registry, which the tests of `baton image` start on loopback.
set -euo pipefail
# shellcheck source=tools/setup/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
# shellcheck source=tools/setup/install.sh
source "$BATON_ROOT/tools/setup/install.sh"

folder=$BATON_CACHE/registry

install_registry() {
  [[ -e $folder/.complete ]] && return
  say "installing docker-registry, for the tests of images, into $folder (once)"
  rm -rf "$folder"
  mkdir -p "$folder"
  cd "$folder"
  update_private_apt
  private_apt download docker-registry >&2 ||
    die "apt cannot fetch docker-registry; on Ubuntu, enable the universe component"
  dpkg-deb --extract ./*.deb .
  touch .complete
}

[[ -e $folder/.complete ]] || with_lock registry install_registry
echo "$folder/usr/bin/docker-registry"
