# shellcheck shell=bash
# What every set-up script needs: messages, locks, and the distribution's packages without root. Uses $BATON_CACHE.

say() { echo "baton: $*" >&2; }

die() {
  say "$*"
  exit 1
}

# with_lock NAME COMMAND...: runs COMMAND while no other process holds NAME.
# A parent holds the lock so that Bazel's server, which outlives COMMAND, cannot inherit it.
with_lock() {
  local name=$1
  shift
  mkdir -p "$BATON_CACHE"
  (
    flock -n 9 || { say "waiting for another set-up to finish" && flock 9; }
    ("$@") 9>&-
  ) 9>"$BATON_CACHE/$name.lock"
}

# with_private_lists PROGRAM ARGUMENTS...: an apt program with package lists of our own. It needs no root and leaves the
# machine's apt state alone.
with_private_lists() {
  local state=$BATON_CACHE/apt
  mkdir -p "$state/lists/partial" "$state/cache/archives/partial"
  "$1" -o Dir::State::Lists="$state/lists" -o Dir::Cache="$state/cache" \
    -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" "${@:2}"
}

private_apt() { with_private_lists apt-get -qq "$@"; }

# One unreachable third-party source fails the update without mattering; a missing package is reported later.
update_private_apt() { private_apt update >/dev/null 2>&1 || true; }

# fetch_packages FOLDER PACKAGE...: downloads them with all that they depend on.
fetch_packages() {
  mkdir -p "$1/partial"
  : >"$1/status" # With nothing installed, apt fetches every dependency.
  private_apt -o Dir::State::status="$1/status" -o Dir::State::extended_states="$1/states" \
    -o Dir::Cache::archives="$1" install --yes --download-only --no-install-recommends "${@:2}" >&2
}

# unpack_packages FOLDER ROOT [TAR_OPTION...]: unpacks each package in FOLDER. Their maintainer scripts are not run.
unpack_packages() {
  local folder package
  for folder in bin sbin lib lib64; do
    mkdir -p "$2/usr/$folder"
    ln -s "usr/$folder" "$2/$folder"
  done
  for package in "$1"/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --directory "$2" --keep-directory-symlink --no-same-owner \
      --no-same-permissions --exclude=./usr/share/{doc,info,locale,man} "${@:3}"
  done
}
