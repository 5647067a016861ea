{{- /*
Refuses the upgrades that would stop servers and leave them down. These checks need a connection, and
do not apply while a new store is permitted (see new-store.yaml).
*/ -}}
{{- $name := include "embank.name" . -}}
{{- $running := lookup "apps/v1" "StatefulSet" .Release.Namespace $name -}}
{{- if and $running (not (lookup "v1" "ConfigMap" .Release.Namespace (print $name "-new-store"))) -}}
{{- $fixed := list -}}
{{- range $running.spec.template.spec.containers -}}
{{- range eq .name "embank" | ternary .args list -}}
{{- if regexMatch "^--(cluster|parity)=" . }}{{ $fixed = append $fixed . }}{{ end -}}
{{- end -}}
{{- end -}}

{{- if ne (empty $fixed) (empty (include "embank.isCluster" .)) -}}
{{- fail (printf "servers is %v, and no upgrade moves a store between a single server and a cluster; restore a copy into a new release" .Values.servers) -}}
{{- end -}}
{{- range $fixed -}}
{{- if not (has . (include "embank.flags" $ | fromYamlArray)) -}}
{{- fail (printf "the cluster has %s, which is fixed at its founding; leave parity and etcd.cluster as they were" .) -}}
{{- end -}}
{{- end -}}

{{- /* Kubernetes would stop all the surplus pods at the same moment. */ -}}
{{- if lt (add1 .Values.servers) (int64 $running.spec.replicas) -}}
{{- fail (printf "servers is %v, and the cluster has %v; drain the last server, and lower it by one" .Values.servers $running.spec.replicas) -}}
{{- end -}}

{{- with and (include "embank.bundlesEtcd" .) (lookup "apps/v1" "StatefulSet" .Release.Namespace (print $name "-etcd")) -}}
{{- if and .spec.replicas (ne (int .spec.replicas) (int $.Values.etcd.members)) -}}
{{- fail (printf "etcd.members is %v, and etcd was installed with %v; leave it at that" $.Values.etcd.members .spec.replicas) -}}
{{- end -}}
{{- end -}}
{{- end -}}
