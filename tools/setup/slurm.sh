#!/usr/bin/env bash
# Prints a folder with the distribution's Slurm and MUNGE unpacked in it, which the tests of clusters start on loopback.
set -euo pipefail
# shellcheck source=tools/setup/paths.sh
source "$(dirname "${BASH_SOURCE[0]}")/paths.sh"
# shellcheck source=tools/setup/common.sh
source "$BATON_ROOT/tools/setup/common.sh"

folder=$BATON_CACHE/slurm

install_slurm() {
  [[ -e $folder/.complete ]] && return
  say "installing Slurm, for the tests of clusters, into $folder (once)"
  rm -rf "$folder"
  mkdir -p "$folder/downloads/partial"
  update_private_apt
  # Only the libraries that the machine lacks, since they go on LD_LIBRARY_PATH.
  private_apt -o Dir::Cache::archives="$folder/downloads" install --yes --download-only --reinstall \
    --no-install-recommends slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge >&2 ||
    die "apt cannot fetch Slurm; on Ubuntu, enable the universe component"
  unpack_packages "$folder/downloads" "$folder/root"
  rm -rf "$folder/downloads"
  touch "$folder/.complete"
}

[[ -e $folder/.complete ]] || with_lock slurm install_slurm
echo "$folder/root"
