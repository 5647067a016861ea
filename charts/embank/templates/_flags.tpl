{{/* The arguments of `embank serve`, but for --create and --servers, which new-store.yaml has. */}}

{{/*
The server needs 1.1 times --memory plus 100 MiB. Another 28 MiB are for commands that run beside it.
*/}}
{{- define "embank.memory" -}}
{{- $limit := .Values.resources.limits.memory -}}
{{- $unit := regexFind "[A-Za-z]+$" $limit -}}
{{- $units := dict "M" 1e6 "G" 1e9 "T" 1e12 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- $mebibytes := divf (mulf (trimSuffix $unit $limit) (get $units $unit)) 1048576 -}}
{{- if lt $mebibytes 256.0 -}}
{{- fail (printf "resources.limits.memory is %s; give at least 256Mi" $limit) -}}
{{- end -}}
{{- divf (subf $mebibytes 128) 1.1 | floor | int64 }}MiB
{{- end -}}

{{- define "embank.flags" -}}
- --data=/var/lib/embank
- --listen=0.0.0.0:7421
- --metrics=0.0.0.0:9421
- --memory={{ include "embank.memory" . }}
{{- if .Values.tokens.enabled }}
- --token-file=/etc/embank/tokens/tokens
{{- end }}
{{- if .Values.tls.enabled }}
- --tls-cert=/etc/embank/tls/tls.crt
- --tls-key=/etc/embank/tls/tls.key
- --tls-ca=/etc/embank/tls/ca.crt
- --client-certs={{ ternary "require" "ignore" .Values.tls.clientCertificates }}
{{- end }}
{{- if .Values.insecure }}
- --insecure
{{- end }}
{{- if include "embank.isCluster" . }}
{{- range .Values.etcd.endpoints }}
- {{ print "--etcd=" . | quote }}
{{- else }}
{{- range include "embank.etcdHosts" . | splitList " " }}
- --etcd={{ . }}:2379
{{- end }}
{{- end }}
{{- if include "embank.etcdSecret" . }}
- --etcd-ca=/etc/embank/etcd/ca.crt
- --etcd-cert=/etc/embank/etcd/tls.crt
- --etcd-key=/etc/embank/etcd/tls.key
{{- end }}
{{- with .Values.etcd.user }}
- {{ include "embank.literal" (print "--etcd-user=" .) }}
- --etcd-password-file=/etc/embank/etcd-password/password
{{- end }}
- --cluster={{ include "embank.clusterName" . }}
- --parity={{ int .Values.parity }}
- --name=$(POD_NAME)
- --advertise={{ include "embank.ownAddress" . }}
{{- end }}
{{- range $flag, $value := .Values.settings }}
{{- if kindIs "bool" $value }}
{{- if $value }}
- --{{ $flag }}
{{- end }}
{{- else }}
- {{ include "embank.literal" (print "--" $flag "=" (kindIs "string" $value | ternary $value (toJson $value))) }}
{{- end }}
{{- end }}
{{- end -}}
