#!/usr/bin/env bash
# Prints the prefix that holds the pinned Kubernetes, and the distribution's containerd and runc, for the launcher's
# tests. It installs them first if need be.
set -euo pipefail
# shellcheck source=tools/setup/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
# shellcheck source=tools/setup/install.sh
source "$BATON_ROOT/tools/setup/install.sh"

lock=$BATON_ROOT/tools/setup/kubernetes.lock
prefix=$BATON_CACHE/kubernetes-$(short_hash <"$lock")

install_kubernetes() {
  [[ -e $prefix/.complete ]] && return
  say "installing Kubernetes, for the tests of its launcher, into $prefix (once)"
  create_prefix "$prefix" "$lock"
  mkdir "$prefix/debian"
  cd "$prefix/debian"
  update_private_apt
  private_apt download containerd runc >&2 || die "apt cannot fetch containerd and runc"
  for package in *.deb; do dpkg-deb --extract "$package" .; done
  ln -s ../debian/usr/bin/{containerd,containerd-shim-runc-v2,ctr} ../debian/usr/sbin/runc "$prefix/bin"
  touch "$prefix/.complete"
}

[[ -e $prefix/.complete ]] || with_lock setup install_kubernetes
echo "$prefix"
