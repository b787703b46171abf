# shellcheck shell=bash
# Installs the pinned dependencies under $BATON_CACHE. Needs no root. Source paths.sh first.

MICROMAMBA_URL=${BATON_MICROMAMBA_URL:-https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-linux-64}
MICROMAMBA_SHA256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3

# shellcheck source=tools/setup/common.sh
source "$BATON_ROOT/tools/setup/common.sh"

download() {
  if command -v curl >/dev/null; then
    curl --fail --location --progress-bar --retry 3 --output "$2" "$1"
  elif command -v wget >/dev/null; then
    wget --quiet --show-progress --output-document "$2" "$1"
  else
    # A minimal Debian or Ubuntu has neither, but always has apt's downloader.
    /usr/lib/apt/apt-helper -o APT::Sandbox::User="$(id -un)" download-file "$1" "$2" >&2
  fi
}

# download_pinned URL SHA256 FILE
download_pinned() {
  rm -f "$3.part"
  download "$1" "$3.part" || die "cannot download $1; check the network and ca-certificates"
  if ! sha256sum --check --status <<<"$2  $3.part"; then
    rm -f "$3.part"
    die "$1 does not have the pinned checksum $2"
  fi
  mv "$3.part" "$3"
}

# Prints the path of a micromamba, fetching the pinned release if the machine has none.
find_micromamba() {
  command -v micromamba && return
  local binary=$BATON_CACHE/micromamba-${MICROMAMBA_SHA256:0:12}
  if [[ ! -x $binary ]]; then
    say "fetching micromamba, since there is none on PATH"
    mkdir -p "$BATON_CACHE"
    download_pinned "$MICROMAMBA_URL" "$MICROMAMBA_SHA256" "$binary"
    chmod +x "$binary"
  fi
  echo "$binary"
}

create_prefix() {
  local prefix=$1 lock=$2 micromamba
  micromamba=$(find_micromamba) || exit
  rm -rf "$prefix"
  "$micromamba" create --yes --quiet --root-prefix "$BATON_CACHE/mamba" --prefix "$prefix" \
    --channel conda-forge --override-channels --file "$lock" >&2 || die "cannot install the packages of $lock"
}

install_bazel_rules() {
  local folder=$BATON_DEPS/debian package
  mkdir -p "$folder"
  update_private_apt
  (cd "$folder" && private_apt download bazel-rules-cc bazel-skylib >&2) ||
    die "apt cannot fetch bazel-rules-cc and bazel-skylib; on Ubuntu, enable the universe component"
  for package in "$folder"/*.deb; do dpkg-deb --extract "$package" "$folder"; done
}

# tree-sitter's grammars are published as C sources only. A line of the lock names a folder to fill, the archive's
# folder to take, its checksum and its address. The Python grammar's archive lacks the headers that it needs.
install_grammars() {
  local work=$BATON_DEPS/grammars folder member checksum url source
  while read -r folder member checksum url; do
    mkdir -p "$work/$folder" "$work/$checksum"
    download_pinned "$url" "$checksum" "$work/archive"
    tar --extract --file "$work/archive" --directory "$work/$checksum" --strip-components 1 --no-same-owner
    cp -r "$work/$checksum/$member/." "$work/$folder"
  done <"$BATON_ROOT/tools/setup/grammars.lock"
  for source in "$work"/{bash,python}/{parser,scanner}.c; do
    "$BATON_DEPS/bin/x86_64-conda-linux-gnu-gcc" -O2 -fPIC -DNDEBUG -I "${source%/*}" -c "$source" -o "$source.o" ||
      die "cannot compile $source"
  done
  "$BATON_DEPS/bin/x86_64-conda-linux-gnu-ar" qcs "$BATON_DEPS/lib/libtree-sitter-grammars.a" "$work"/*/*.o
  rm -rf "$work"
}

install_deps() {
  [[ -e $BATON_DEPS/.complete ]] && return
  [[ $(uname -sm) == "Linux x86_64" ]] || die "Baton supports Linux on x86-64, not $(uname -sm)"
  command -v apt-get >/dev/null || die "set-up needs apt-get: Baton supports Debian and Ubuntu"
  local size="about 1 GB"
  case $BATON_LIBTORCH in
  cpu) ;;
  cuda) size="about 4 GB with the CUDA build of LibTorch, which BATON_LIBTORCH=cpu leaves out," ;;
  *) die "BATON_LIBTORCH must be cpu or cuda, not $BATON_LIBTORCH" ;;
  esac
  say "installing Bazel, GCC and the libraries into $BATON_DEPS ($size to download, once)"
  deps_lock >"$BATON_DEPS.packages"
  # The override lets the CUDA build be installed where there is no driver yet, as in a container image.
  CONDA_OVERRIDE_CUDA=13.0 create_prefix "$BATON_DEPS" "$BATON_DEPS.packages"
  # Bazel calls its installation corrupt once these times are less than nine years ahead.
  find "$BATON_DEPS/share/bazel/install" -type f -exec touch -d '+20 years' {} +
  install_bazel_rules
  install_grammars
  touch "$BATON_DEPS/.complete"
}

install_dev() {
  [[ -e $BATON_DEV/.complete ]] && return
  say "installing the linters, Python and the reference libraries into $BATON_DEV (once)"
  create_prefix "$BATON_DEV" "$BATON_ROOT/tools/setup/dev.lock"
  "$BATON_DEV/bin/python" -m pip install --quiet --root-user-action=ignore \
    --requirement "$BATON_ROOT/tools/setup/dev-requirements.txt" >&2 || die "cannot install the Python packages"
  touch "$BATON_DEV/.complete"
}

install_browser() {
  [[ -e $1/.complete ]] && return
  say "installing Firefox, for the tests of the audit's report, into $1 (once)"
  create_prefix "$1" "$BATON_ROOT/tools/setup/browser.lock"
  touch "$1/.complete"
}

# Prints the prefix that holds Firefox and geckodriver.
ensure_browser() {
  local prefix
  prefix=$BATON_CACHE/browser-$(short_hash <"$BATON_ROOT/tools/setup/browser.lock")
  [[ -e $prefix/.complete ]] || with_lock setup install_browser "$prefix" || return
  echo "$prefix"
}

# Prints the folder of the CUDA Toolkit, or nothing if there is no nvcc of version 13 or later in it.
find_cuda_toolkit() {
  local toolkit=${CUDA_HOME:-/usr/local/cuda}
  if [[ $("$toolkit/bin/nvcc" --version 2>/dev/null) =~ release\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 13)); then
    echo "$toolkit"
  fi
}

ensure_deps() { [[ -e $BATON_DEPS/.complete ]] || with_lock setup install_deps; }
ensure_dev() { [[ -e $BATON_DEV/.complete ]] || with_lock setup install_dev; }
