#!/usr/bin/env bash
# Prints the path of the pinned SeaweedFS, the S3 server of the image store's tests, installing it first if need be.
set -euo pipefail
# shellcheck source=tools/setup/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
# shellcheck source=tools/setup/install.sh
source "$BATON_ROOT/tools/setup/install.sh"

lock=$BATON_ROOT/tools/setup/seaweedfs.lock
prefix=$BATON_CACHE/seaweedfs-$(short_hash <"$lock")

install_seaweedfs() {
  [[ -e $prefix/.complete ]] && return
  say "installing SeaweedFS, for the tests of the image store, into $prefix (once)"
  create_prefix "$prefix" "$lock"
  touch "$prefix/.complete"
}

[[ -e $prefix/.complete ]] || with_lock setup install_seaweedfs
echo "$prefix/bin/weed"
