#!/bin/sh
# Checkpoints, copies and prunes each of BACKUP_NAMESPACES. One that fails holds up no other.
#
# usage: backup.sh [LOCATION...]
set -u
name=$BACKUP_PREFIX$(date -u +%Y%m%dT%H%M%SZ)

checkpoint() { embank checkpoint "$@" --namespace="$namespace" --timeout=120; }
prune() { checkpoint prune --yes --prefix="$BACKUP_PREFIX" "$@"; }

back_up() {
  # The servers are pruned first, so that copies which keep failing do not fill their disks.
  checkpoint create "$name" --overwrite && prune --keep="$BACKUP_KEEP" || return
  [ $# -gt 0 ] || return 0
  # Copies are known by their names alone, so each namespace has a folder.
  for location; do
    shift
    set -- "$@" "${location%/}/$namespace"
  done
  checkpoint copy "$name" --to "$@" ${BACKUP_PARITY:+"--parity=$BACKUP_PARITY"} &&
    prune --keep="$BACKUP_KEEP_COPIES" --from "$@"
}

failed=0
for namespace in $BACKUP_NAMESPACES; do
  back_up "$@" || {
    echo "the backup of namespace $namespace has failed" >&2
    failed=1
  }
done
exit $failed
