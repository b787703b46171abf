#!/usr/bin/env bash
# Warns, before anything is installed or built, if this machine cannot run containers. Always succeeds, because commands
# such as `baton model` need none. After the build, `baton doctor` gives the full picture.
set -euo pipefail

setting_is() { [[ $(cat "/proc/sys/$1" 2>/dev/null) == "$2" ]]; }

# Prints why a sandbox's namespaces and mounts cannot be made, or nothing.
find_problem() {
  # shellcheck disable=SC2016  # The inner shell expands its own argument.
  local mounts='mount -t tmpfs tmpfs "$1" && cd "$1" && mkdir l u w m &&
    mount -t overlay -o userxattr,lowerdir=l,upperdir=u,workdir=w overlay m'
  unshare --user --map-root-user --mount --net --ipc --uts --pid --fork --mount-proc sh -c "$mounts" sh /tmp 2>&1 ||
    echo "(exit status $?)"
}

# Root, with the capabilities and the spare users that sandbox/confined/host.cc asks for.
can_confine() {
  local needed=0x80400eb capabilities
  capabilities=0x$(awk '/^CapEff:/ { print $2 }' /proc/self/status 2>/dev/null)
  ((EUID == 0 && (capabilities & needed) == needed)) && awk '$3 >= 60000 { ok = 1 } END { exit !ok }' /proc/self/uid_map
}

remedy() {
  if [[ $(printf '%s\n' 5.11 "$(uname -r)" | sort --version-sort | head -n 1) != 5.11 ]]; then
    echo "Linux $(uname -r) is too old; sandboxes need 5.11 or later"
  elif setting_is kernel/apparmor_restrict_unprivileged_userns 1; then
    echo "AppArmor restricts user namespaces; run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
  elif setting_is kernel/unprivileged_userns_clone 0; then
    echo "run: sudo sysctl kernel.unprivileged_userns_clone=1"
  elif setting_is user/max_user_namespaces 0; then
    echo "run: sudo sysctl user.max_user_namespaces=65536"
  else
    echo "sandboxes need user namespaces and overlayfs; inside Docker, start the container with --privileged"
  fi
}

problem=$(find_problem)
if [[ $problem != *"(exit status"* ]]; then
  exit 0
elif can_confine; then
  echo "baton: this machine allows no containers, so sandboxes will be confined; \`baton doctor\` lists what that lacks"
else
  echo "baton: warning: this machine cannot run sandboxes: ${problem//$'\n'/ }"
  echo "baton: $(remedy)"
  echo "baton: or run as root, for confined sandboxes; or name a sandbox service in the job's \`sandbox.service\`"
  echo "baton: going on, but only commands without sandboxes, such as \`baton model\`, will work"
fi >&2
