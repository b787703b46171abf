#!/usr/bin/env bash
# Makes a toolkit layer in FOLDER: mini-swe-agent with a Python of its own, so that it runs on any image that has glibc.
#   make_toolkit.sh FOLDER [PACKAGE==VERSION...]   further packages are installed without their dependencies
# It needs micromamba, on PATH or in $MICROMAMBA.
set -euo pipefail
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
prefix=$(realpath -m "${1:?usage: make_toolkit.sh FOLDER}")/opt/mini-swe-agent
umask 022

"${MICROMAMBA:-micromamba}" create --yes --quiet --no-pyc --prefix "$prefix" --channel conda-forge --override-channels \
  python=3.12 pip
"$prefix/bin/python" -I -m pip install --quiet --root-user-action=ignore --no-compile --no-deps \
  --requirement "$here/requirements.txt" "${@:2}"
cp "$here/small_model.yaml" "$prefix"

# pip's own script names this machine's path. The toolkit stays off PATH, where its Python would hide the task's.
cat >"$prefix/bin/mini" <<'END'
#!/bin/sh
export MSWEA_CONFIGURED=true MSWEA_COST_TRACKING=ignore_errors LITELLM_LOCAL_MODEL_COST_MAP=True
exec "${0%/*}/python" -I -B -m minisweagent "$@"
END

# No sandbox should have to compile what the harness imports.
MSWEA_GLOBAL_CONFIG_DIR=$prefix/etc/mini LITELLM_LOCAL_MODEL_COST_MAP=True "$prefix/bin/python" -I -c '
import minisweagent.run.mini, minisweagent.agents.interactive, minisweagent.environments.local
import minisweagent.models.litellm_textbased_model, openai.resources' >/dev/null
