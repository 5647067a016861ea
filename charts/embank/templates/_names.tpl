{{/* Names, labels and addresses. A template that answers yes or no prints nothing for no. */}}

{{- define "embank.name" -}}
{{- .Values.fullnameOverride | default (contains "embank" .Release.Name | ternary .Release.Name (print .Release.Name "-embank")) -}}
{{- end -}}

{{- define "embank.isCluster" -}}
{{- if gt (int .Values.servers) 1 }}yes{{ end -}}
{{- end -}}

{{/* The format that this chart's servers store. See format-upgrade.yaml. */}}
{{- define "embank.storedFormat" -}}
2
{{- end -}}

{{- define "embank.bundlesEtcd" -}}
{{- if and (include "embank.isCluster" .) (not .Values.etcd.endpoints) }}yes{{ end -}}
{{- end -}}

{{/* Takes (list $ COMPONENT). These never change, so that a new chart alone restarts no pod. */}}
{{- define "embank.selector" -}}
app.kubernetes.io/name: embank
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes (list $ COMPONENT SUFFIX [LABELS]), and gives an object's name, namespace and labels. */}}
{{- define "embank.metadata" -}}
{{- $root := first . -}}
{{- $labels := include "embank.selector" (slice . 0 2) | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ = set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- $_ = set $labels "helm.sh/chart" (print $root.Chart.Name "-" $root.Chart.Version | replace "+" "_") -}}
name: {{ print (include "embank.name" $root) (index . 2) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- merge $labels (slice . 3 | first | default dict) | toYaml | nindent 2 }}
{{- end -}}

{{/* Takes (list $ SUFFIX), and gives a Service's full DNS name. */}}
{{- define "embank.domain" -}}
{{- $root := first . -}}
{{ include "embank.name" $root }}{{ last . }}.{{ $root.Release.Namespace }}.svc.{{ $root.Values.clusterDomain }}
{{- end -}}

{{/* The address of the server in whose container it is expanded. */}}
{{- define "embank.ownAddress" -}}
$(POD_NAME).{{ include "embank.domain" (list . "-headless") }}:7421
{{- end -}}

{{/* All servers. Unlike the client Service, these also answer while the redundancy is rebuilt. */}}
{{- define "embank.addresses" -}}
{{- range $number := until (int .Values.servers) -}}
{{ if $number }},{{ end }}{{ include "embank.name" $ }}-{{ $number }}.{{ include "embank.domain" (list $ "-headless") }}:7421
{{- end -}}
{{- end -}}

{{/* The members of the bundled etcd, with spaces between them. */}}
{{- define "embank.etcdHosts" -}}
{{- range $number := until (int .Values.etcd.members) -}}
{{ if $number }} {{ end }}{{ include "embank.name" $ }}-etcd-{{ $number }}.{{ include "embank.domain" (list $ "-etcd") }}
{{- end -}}
{{- end -}}

{{/* The name in etcd, which releases of the same name in other namespaces must not share. */}}
{{- define "embank.clusterName" -}}
{{- $name := print (include "embank.name" .) "." .Release.Namespace -}}
{{- if gt (len $name) 63 -}}
{{- $name = print (trunc 54 $name) "-" (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- .Values.etcd.cluster | default $name -}}
{{- end -}}

{{/* These three give the name of a Secret, or nothing if none is used. */}}
{{- define "embank.tokensSecret" -}}
{{- if .Values.tokens.enabled }}{{ .Values.tokens.secret | default (print (include "embank.name" .) "-tokens") }}{{ end -}}
{{- end -}}

{{- define "embank.tlsSecret" -}}
{{- if .Values.tls.enabled }}{{ .Values.tls.secret | default (print (include "embank.name" .) "-tls") }}{{ end -}}
{{- end -}}

{{- define "embank.etcdSecret" -}}
{{- if and .Values.etcd.tlsSecret (include "embank.isCluster" .) -}}
{{ .Values.etcd.tlsSecret }}
{{- else if and .Values.tls.enabled (include "embank.bundlesEtcd" .) -}}
{{ include "embank.name" . }}-etcd-tls
{{- end -}}
{{- end -}}
