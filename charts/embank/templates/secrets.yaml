{{- /* The Secrets that the values do not name. Each is generated once, and then kept as it is found. */ -}}

{{- /* Takes (list $ SUFFIX), and gives the data of that Secret if it exists. */ -}}
{{- define "embank.keptSecret" -}}
{{- $root := first . -}}
{{- with lookup "v1" "Secret" $root.Release.Namespace (print (include "embank.name" $root) (last .)) -}}
{{- toYaml .data -}}
{{- end -}}
{{- end -}}

{{- /* Takes (list $ COMPONENT SUFFIX HOSTS). The authority is new, and its key is thrown away. */ -}}
{{- define "embank.certificate" -}}
apiVersion: v1
kind: Secret
metadata: {{- include "embank.metadata" (slice . 0 3) | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- with include "embank.keptSecret" (list (first .) (index . 2)) }}
  {{- nindent 2 . }}
  {{- else }}
  {{- $addresses := list }}
  {{- $names := list }}
  {{- range last . }}
  {{- if regexMatch "^[0-9.]+$" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $names = append $names . }}{{ end }}
  {{- end }}
  {{- $authority := genCAWithKey (print "embank " (index . 1) " authority") 3650 (genPrivateKey "ecdsa") }}
  {{- $signed := genSignedCertWithKey (print "embank " (index . 1)) $addresses $names 3650 $authority (genPrivateKey "ecdsa") }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $signed.Cert }}
  tls.key: {{ b64enc $signed.Key }}
  {{- end }}
{{- end -}}

{{- if and .Values.tokens.enabled (not .Values.tokens.secret) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "embank.metadata" (list . "server" "-tokens") | nindent 2 }}
data:
  {{- with include "embank.keptSecret" (list . "-tokens") }}
  {{- nindent 2 . }}
  {{- else }}
  {{- $write := randAlphaNum 48 }}
  {{- $read := randAlphaNum 48 }}
  tokens: {{ printf "%s admin\n%s write\n%s read\n" (randAlphaNum 48) $write $read | b64enc }}
  write: {{ b64enc $write }}
  read: {{ b64enc $read }}
  {{- end }}
{{- end }}

{{- if and .Values.tls.enabled (not .Values.tls.secret) }}
{{- $name := include "embank.name" . }}
{{- $local := print $name "." .Release.Namespace }}
{{- $pods := print "*." (include "embank.domain" (list . "-headless")) }}
{{- $hosts := list $pods (include "embank.domain" (list . "")) (print $local ".svc") $local $name "localhost" "127.0.0.1" }}
---
{{ include "embank.certificate" (list . "server" "-tls" (concat $hosts .Values.tls.extraHosts)) }}
{{- end }}

{{- /* With an authority of its own, so that no client's certificate opens etcd. */}}
{{- if and (include "embank.etcdSecret" .) (not .Values.etcd.tlsSecret) }}
---
{{ include "embank.certificate" (list . "etcd" "-etcd-tls" (include "embank.etcdHosts" . | splitList " ")) }}
{{- end }}
