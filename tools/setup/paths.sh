# shellcheck shell=bash disable=SC2034
# Where set-up and the build keep their files. Sourced by every script; it runs on each `./baton`, so it stays cheap.

BATON_ROOT=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd -P)
export BATON_CACHE=${BATON_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/baton}

short_hash() {
  local sum
  sum=$(sha256sum)
  echo "${sum:0:12}"
}

# Which build of LibTorch to use: "cpu" or "cuda". The CUDA build needs a driver of version 580 or later.
choose_libtorch() {
  local version=0
  [[ -r $1 ]] && read -r version <"$1"
  if ((${version%%.*} >= 580)); then BATON_LIBTORCH=cuda; else BATON_LIBTORCH=cpu; fi
}
[[ ${BATON_LIBTORCH:-} ]] || choose_libtorch /sys/module/nvidia/version

# cuda.lock holds what the CUDA build adds to deps.lock, and the LibTorch that takes the CPU build's place.
deps_lock() {
  if [[ $BATON_LIBTORCH == cuda ]]; then
    grep -v '^libtorch=' "$BATON_ROOT/tools/setup/deps.lock" && cat "$BATON_ROOT/tools/setup/cuda.lock"
  else
    cat "$BATON_ROOT/tools/setup/deps.lock"
  fi
}

# Bazel does not track files in a prefix, so each is named after its lock: a new lock is a new toolchain.
BATON_DEPS=$BATON_CACHE/deps-$(deps_lock | cat - "$BATON_ROOT/tools/setup/grammars.lock" | short_hash)
BATON_DEV=$BATON_CACHE/dev-$(cat "$BATON_ROOT"/tools/setup/dev{.lock,-requirements.txt} | short_hash)
export BATON_ROOT BATON_DEPS BATON_DEV
BATON_BUILD=$BATON_CACHE/build-$(short_hash <<<"$BATON_ROOT")
if [[ $BATON_LIBTORCH == cuda ]]; then BATON_BUILD+=-cuda; fi
BATON_BASE_IMAGE=$BATON_CACHE/images/base-$(short_hash <"$BATON_ROOT/tools/setup/base_image.sh")
