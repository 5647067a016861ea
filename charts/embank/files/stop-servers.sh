#!/bin/sh
# Deletes the servers' StatefulSet and kills its pods, through the Kubernetes API. The claims stay.
# It is safe to repeat.
#
# usage: stop-servers.sh ACCOUNT_FOLDER NAMESPACE STATEFULSET POD...
set -eu
account=$1 namespace=$2 statefulset=$3
shift 3
host=$KUBERNETES_SERVICE_HOST
case $host in *:*) host="[$host]" ;; esac

# delete PATH sets `found`. The token goes through a pipe, so that no list of processes shows it.
delete() {
  answer=$(printf 'Authorization: Bearer %s\n' "$(cat "$account/token")" |
    curl --silent --show-error --max-time 30 --noproxy '*' --cacert "$account/ca.crt" \
      --header @- --request DELETE --write-out '%{http_code}' \
      "https://$host:$KUBERNETES_SERVICE_PORT/$1")
  case $answer in
    *200 | *202) found=true ;;
    *404) found=false ;;
    *)
      echo "cannot delete $1: $answer" >&2
      exit 1
      ;;
  esac
}

# Kubernetes must not delete the pods itself. It would give them their whole grace period, in which
# each waits for a full redundancy, and a kubelet does not cut a running preStop hook short.
while
  delete "apis/apps/v1/namespaces/$namespace/statefulsets/$statefulset?propagationPolicy=Orphan"
  $found
do
  sleep 1
done
for pod; do
  delete "api/v1/namespaces/$namespace/pods/$pod?gracePeriodSeconds=1"
done
