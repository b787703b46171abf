#!/usr/bin/env bash
# Prints a folder that holds the peers of `baton bench sandbox`: the distribution's crun and runc, and the bare system
# calls as baton-floor.
set -euo pipefail
# shellcheck source=tools/setup/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
# shellcheck source=tools/setup/install.sh
source "$BATON_ROOT/tools/setup/install.sh"

folder=$BATON_CACHE/runtimes

install_runtimes() {
  [[ -e $folder/.complete ]] && return
  rm -rf "$folder"
  mkdir -p "$folder"
  cd "$folder"
  update_private_apt
  private_apt download crun runc libyajl2 >&2 || die "apt cannot fetch crun and runc"
  for package in *.deb; do dpkg-deb --extract "$package" .; done
  ln -s usr/bin/crun usr/sbin/runc .
  touch .complete
}

with_lock runtimes install_runtimes
"$BATON_ROOT/tools/bazel" build --show_result=0 //tools/bench/sandbox:baton-floor >&2
cp --remove-destination "$BATON_ROOT/bazel-bin/tools/bench/sandbox/baton-floor" "$folder"
echo "$folder"
