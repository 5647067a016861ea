{{- /* The rules that span several values. values.schema.json has those for each alone. */ -}}
{{- $name := include "embank.name" . -}}
{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,43}[a-z0-9])?$" $name) -}}
{{- fail (printf "the objects cannot be named after %q; give a release name or a fullnameOverride of up to 45 letters, digits and dashes that starts with a letter" $name) -}}
{{- end -}}

{{- if include "embank.isCluster" . -}}
{{- $least := add .Values.parity 2 -}}
{{- if lt (int64 .Values.servers) $least -}}
{{- fail (printf "servers is %v, and a cluster of parity %v could not write while one restarts; give at least %d, or 1 for a single server" .Values.servers .Values.parity $least) -}}
{{- end -}}
{{- else -}}
{{- range $flag, $_ := pick .Values.settings "lease" "rebuild-after" "rebuild-rate" "recover-etcd" "recover-without" -}}
{{- fail (printf "settings.%s is for a cluster, and servers is 1; remove it" $flag) -}}
{{- end -}}
{{- if or .Values.etcd.endpoints (gt (int .Values.parity) 1) -}}
{{- fail "etcd.endpoints and parity are for a cluster, and servers is 1; give at least parity + 2 servers" -}}
{{- end -}}
{{- end -}}

{{- with .Values.etcd -}}
{{- if ne (empty .user) (empty .passwordSecret) -}}
{{- fail "only one of etcd.user and etcd.passwordSecret is given; give both or neither" -}}
{{- end -}}
{{- if and .user (not .endpoints) -}}
{{- fail "etcd.user is for your own etcd, and the bundled one has no users; give etcd.endpoints" -}}
{{- end -}}
{{- end -}}

{{- if not (or (and .Values.tokens.enabled .Values.tls.enabled) .Values.insecure) -}}
{{- fail "the servers need both tokens and TLS; enable them, or set insecure=true on a network that you trust" -}}
{{- end -}}
{{- if and .Values.tls.clientCertificates (not (and .Values.tls.enabled .Values.tls.secret)) -}}
{{- fail "tls.clientCertificates needs an authority that can sign for your clients; enable tls and give tls.secret" -}}
{{- end -}}

{{- with .Values.backup -}}
{{- if and .enabled .buckets (not .s3Secret) -}}
{{- fail "backup.buckets needs keys; give backup.s3Secret" -}}
{{- end -}}
{{- $locations := concat .buckets .claims | len -}}
{{- if and .enabled .parity (ge (int .parity) $locations) -}}
{{- fail (printf "backup.parity is %v with %d buckets and claims; give more of them than parity" .parity $locations) -}}
{{- end -}}
{{- end -}}

{{- range $key, $_ := pick .Values.podLabels "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component" "embank-format" -}}
{{- fail (printf "podLabels has %s, by which the chart finds its pods; remove it" $key) -}}
{{- end -}}
