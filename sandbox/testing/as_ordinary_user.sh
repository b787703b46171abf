#!/usr/bin/env bash
# For tests run by root: as_ordinary_user.sh EMPTY_FOLDER PROGRAM ARGUMENT...
# Runs one of Baton's programs as user 65534, who cannot read root's home. The programs, their libraries and the images
# are mounted under EMPTY_FOLDER, in a mount namespace that ends with the program.
set -euo pipefail
[[ -v IN_OWN_MOUNT_NAMESPACE ]] || IN_OWN_MOUNT_NAMESPACE=1 exec unshare --mount "$0" "$@"
stage=$1 program=$2
shift 2

mount -t tmpfs -o mode=755 tmpfs "$stage"
mkdir -p "$stage"/{bin,lib,cache/images}
cp "$program" "${program%/*}/baton-guest" "$stage/bin"
library=$(ldd "$program" | awk '/libstdc\+\+/ { print $3 }')
mount --bind "${library%/*}" "$stage/lib"
for image in "${BATON_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/baton}"/images/*; do
  mkdir "$stage/cache/images/${image##*/}"
  mount --bind "$image" "$stage/cache/images/${image##*/}"
done
cd /
exec setpriv --reuid=65534 --regid=65534 --clear-groups \
  env XDG_DATA_HOME="$stage/data" BATON_CACHE="$stage/cache" LD_LIBRARY_PATH="$stage/lib" "$stage/bin/${program##*/}" "$@"
