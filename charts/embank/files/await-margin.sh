#!/bin/sh
# Runs before a cluster's server gets SIGTERM, and holds that back until the redundancy is full.
# Kubernetes starts a rolling upgrade whether or not the other pods are well.
#
# usage: await-margin.sh SECONDS_OF_PATIENCE
set -u
deadline=$(($(date +%s) + $1))

number() { printf '%s\n' "$status" | sed -n "s/^ *\"$1\": \([0-9]*\).*/\1/p"; }

# Unlike `status --check`, this passes once the cluster has healed around a dead server.
is_full() {
  [ "$(number losses_survived)" -ge "$(number parity_drives)" ] &&
    ! printf '%s\n' "$status" |
    grep -Eq '^ *"(healing": true|owner": ""|state": "(stopping|unreachable)")'
}

while [ "$(date +%s)" -lt "$deadline" ]; do
  if status=$(embank status --json 2>&1); then
    is_full && exit 0
  else
    # In these states the cluster is doing without the server already. One that is slow to answer,
    # or does not let this caller in, may be serving all the same.
    case $status in *"Connection refused"* | *"server is recovering"* | *"server is stopping"*)
      exit 0
      ;;
    esac
  fi
  sleep 1
done
echo "stopping although the redundancy was not seen to be full in $1 s" >&2
exit 1
