# shellcheck shell=bash disable=SC2034
# Where set-up and the build keep their files. Sourced by every script; it runs on each `./baton`, so it stays cheap.

BATON_ROOT=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd -P)
export BATON_CACHE=${BATON_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/baton}

short_hash() {
  local sum
  sum=$(sha256sum)
  echo "${sum:0:12}"
}

# Bazel does not track files in a prefix, so each is named after its lock: a new lock is a new toolchain.
BATON_DEPS=$BATON_CACHE/deps-$(cat "$BATON_ROOT"/tools/setup/{deps,grammars}.lock | short_hash)
BATON_DEV=$BATON_CACHE/dev-$(cat "$BATON_ROOT"/tools/setup/dev{.lock,-requirements.txt} | short_hash)
export BATON_ROOT BATON_DEPS BATON_DEV
BATON_BUILD=$BATON_CACHE/build-$(short_hash <<<"$BATON_ROOT")
BATON_BASE_IMAGE=$BATON_CACHE/images/base-$(short_hash <"$BATON_ROOT/tools/setup/base_image.sh")
