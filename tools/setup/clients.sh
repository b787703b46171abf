#!/usr/bin/env bash
# Installs the official clients of the APIs and formats that Baton offers, for tests, and prints their folder.
set -euo pipefail
# shellcheck source=tools/setup/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
# shellcheck source=tools/setup/install.sh
source "$BATON_ROOT/tools/setup/install.sh"

REQUIREMENTS=$BATON_ROOT/tools/setup/clients-requirements.txt
# Some of the packages are compiled for one version of Python.
FOLDER=$BATON_CACHE/clients-$(cat "$BATON_ROOT/tools/setup/dev.lock" "$REQUIREMENTS" | short_hash)

install_clients() {
  [[ -e $FOLDER/.complete ]] && return
  say "installing the official clients into $FOLDER (once)"
  rm -rf "$FOLDER"
  "$BATON_DEV/bin/python" -m pip install --quiet --root-user-action=ignore --no-deps --target "$FOLDER" \
    --requirement "$REQUIREMENTS" >&2 || die "cannot install the packages of $REQUIREMENTS"
  touch "$FOLDER/.complete"
}

ensure_dev
[[ -e $FOLDER/.complete ]] || with_lock setup install_clients
echo "$FOLDER"
