#!/usr/bin/env bash
# Installs Harbor, for tests, and prints a folder. Its packages/ has what `harbor tasks init` imports beyond the tests'
# own Python, and uv. Its wheels/ has what the template's scripts install.
set -euo pipefail
# shellcheck source=tools/setup/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
# shellcheck source=tools/setup/install.sh
source "$BATON_ROOT/tools/setup/install.sh"

REQUIREMENTS=$BATON_ROOT/tools/setup/harbor-requirements.txt
# The last three are for an image with Python 3.10.
WHEELS=(pytest==8.4.1 pytest-json-ctrf==0.3.5 iniconfig==2.3.1 packaging==26.4 pluggy==1.7.0 pygments==2.21.1
  exceptiongroup==1.3.2 tomli==2.0.2 typing_extensions==4.16.0)
FOLDER=$BATON_CACHE/harbor-$(cat "$BATON_ROOT/tools/setup/dev.lock" "$REQUIREMENTS" "${BASH_SOURCE[0]}" | short_hash)

install_harbor() {
  [[ -e $FOLDER/.complete ]] && return
  say "installing Harbor into $FOLDER (once)"
  rm -rf "$FOLDER"
  "$BATON_DEV/bin/python" -m pip install --quiet --root-user-action=ignore --no-deps --no-compile \
    --target "$FOLDER/packages" --requirement "$REQUIREMENTS" >&2 || die "cannot install the packages of $REQUIREMENTS"
  "$BATON_DEV/bin/python" -m pip download --quiet --no-deps --dest "$FOLDER/wheels" "${WHEELS[@]}" >&2 ||
    die "cannot download the wheels for Harbor's template"
  touch "$FOLDER/.complete"
}

ensure_dev
[[ -e $FOLDER/.complete ]] || with_lock setup install_harbor
echo "$FOLDER"
