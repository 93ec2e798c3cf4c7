# shellcheck shell=bash
# Finds out what the tests can use here, and lists it in LABCTL_TEST_HAS.

missing=()

# probe NAME COMMAND...
probe() {
  if "${@:2}" >/dev/null 2>&1; then LABCTL_TEST_HAS+=" $1"; else missing+=("$1"); fi
}

needs() { [[ " $LABCTL_TEST_HAS " == *" $1 "* ]]; }

# shellcheck disable=SC2154 # the script that sources this sets $scripts
set_up_needs() {
  export LABCTL_TEST_HAS=
  local settings is_private=false has_cluster=false as_user=()
  if is_debian_root; then
    install_packages bats bubblewrap busybox-static chromium curl git openssl procps python3-venv shellcheck sqlite3
    install_node
    settings=$("$scripts/engine" env) && eval "$settings" && is_private=true
    if command -v micromamba >/dev/null; then settings=$("$scripts/cluster" env --no-harper) && eval "$settings" && has_cluster=true; fi
    as_user=(setpriv --reuid 65534 --regid 65534 --clear-groups)
  fi
  local sandbox=(bwrap --dev-bind / / --unshare-net -- bwrap --ro-bind / / --unshare-pid --proc /proc true)
  probe private-engine "$is_private"
  probe docker "$is_private"
  probe kubernetes "$has_cluster"
  probe bubblewrap "${sandbox[@]}"
  probe rootless-bubblewrap "${as_user[@]}" "${sandbox[@]}"
  probe cgroups can_make_cgroups
  probe mount unshare --mount mount -t tmpfs tmpfs /tmp
  for program in bats busybox chromium node python3 shellcheck; do probe "$program" command -v "$program"; done
  if needs node; then "$scripts/javascript/install"; fi
  if [[ -n ${CI:-} && ${#missing[@]} != 0 ]]; then fail "in CI a skip is a failure, and this machine lacks: ${missing[*]}"; fi
}

can_make_cgroups() {
  [[ -w /sys/fs/cgroup/memory && -w /sys/fs/cgroup/pids ]] ||
    { [[ -w /sys/fs/cgroup ]] && grep -qw memory /sys/fs/cgroup/cgroup.subtree_control; }
}

report_skips() {
  [[ ${#missing[@]} == 0 ]] && return
  say "SKIPPED every test that needs: ${missing[*]}"
  say "as root on Debian with micromamba, or in such a privileged container, this script sets all of them up"
}
