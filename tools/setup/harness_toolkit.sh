#!/usr/bin/env bash
# Makes the toolkit layer of examples/harness.toml, with Anthropic's client added, for tests. Prints its folder.
set -euo pipefail
# shellcheck source=tools/setup/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
# shellcheck source=tools/setup/install.sh
source "$BATON_ROOT/tools/setup/install.sh"

EXAMPLE=$BATON_ROOT/examples/harness
FOLDER=$BATON_CACHE/harness-$(cat "${BASH_SOURCE[0]}" "$EXAMPLE"/{make_toolkit.sh,requirements.txt,*.yaml} | short_hash)

make_toolkit() {
  [[ -e $FOLDER/.complete ]] && return
  say "installing mini-swe-agent into $FOLDER (once)"
  rm -rf "$FOLDER"
  MICROMAMBA=$(find_micromamba) MAMBA_ROOT_PREFIX=$BATON_CACHE/mamba \
    "$EXAMPLE/make_toolkit.sh" "$FOLDER/root" anthropic==2.25.0 docstring-parser==0.18.0 >&2 ||
    die "cannot make the toolkit of $EXAMPLE"
  touch "$FOLDER/.complete"
}

[[ -e $FOLDER/.complete ]] || with_lock harness make_toolkit
echo "$FOLDER/root"
