{{/* What the pods have in common. */}}

{{/* Quotes an argument or a variable's value so that Kubernetes expands no $(NAME) in it. */}}
{{- define "embank.literal" -}}
{{- replace "$" "$$" . | toJson -}}
{{- end -}}

{{- define "embank.pod" -}}
automountServiceAccountToken: false
{{- /* A Service's variables could pass for flags, since both start with EMBANK_ or ETCD_. */}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 7421
  runAsGroup: 7421
  fsGroup: 7421
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "priorityClassName" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes (list $ IMAGE RESOURCES). */}}
{{- define "embank.container" -}}
{{- $image := index . 1 -}}
image: {{ print $image.repository ":" ($image.tag | default (first .).Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
resources: {{- last . | toYaml | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end -}}

{{/* Takes (list $ COMPONENT). */}}
{{- define "embank.spread" -}}
{{- $spread := (first .).Values.spread -}}
{{- $pods := dict "matchLabels" (include "embank.selector" . | fromYaml) -}}
{{- $apart := dict "labelSelector" $pods "topologyKey" "kubernetes.io/hostname" -}}
affinity:
  podAntiAffinity:
    {{- if eq $spread.nodes "required" }}
    requiredDuringSchedulingIgnoredDuringExecution:
      - {{- toYaml $apart | nindent 8 }}
    {{- else }}
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm: {{- toYaml $apart | nindent 10 }}
    {{- end }}
topologySpreadConstraints:
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: {{ eq $spread.zones "required" | ternary "DoNotSchedule" "ScheduleAnyway" }}
    labelSelector: {{- toYaml $pods | nindent 6 }}
{{- end -}}

{{/* Takes a `storage` of the values, and gives a StatefulSet's claim named `data`. */}}
{{- define "embank.claim" -}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata:
    name: data
  spec:
    accessModes: [ReadWriteOnce]
    {{- with .className }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources:
      requests:
        storage: {{ quote .size }}
{{- end -}}

{{/*
These two take a dict from folders under /etc/embank to Secrets, and leave out those without a name.
Secrets are mounted whole, since a subPath would not follow their changes.
*/}}
{{- define "embank.secretVolumes" -}}
{{- range $folder, $secret := . }}
{{- if $secret }}
- name: {{ $folder }}
  secret:
    secretName: {{ quote $secret }}
    defaultMode: 288 {{- /* 0440 */}}
{{- end }}
{{- end }}
{{- end -}}

{{- define "embank.secretMounts" -}}
{{- range $folder, $secret := . }}
{{- if $secret }}
- name: {{ $folder }}
  mountPath: /etc/embank/{{ $folder }}
  readOnly: true
{{- end }}
{{- end }}
{{- end -}}

{{/* The Secrets that a caller needs, as such a dict in JSON. */}}
{{- define "embank.callerSecrets" -}}
{{- dict "tokens" (include "embank.tokensSecret" .) "tls" (include "embank.tlsSecret" .) | toJson -}}
{{- end -}}

{{/* Takes (list $ ADDRESSES), and gives the variables with which `embank` calls those servers. */}}
{{- define "embank.callerEnv" -}}
{{- $values := (first .).Values -}}
- name: EMBANK_SERVER
  value: {{ last . | quote }}
{{- if $values.tokens.enabled }}
- name: EMBANK_TOKEN_FILE
  value: /etc/embank/tokens/tokens
{{- end }}
{{- if $values.tls.enabled }}
- name: EMBANK_TLS_CA
  value: /etc/embank/tls/ca.crt
{{- end }}
{{- if $values.tls.clientCertificates }}
- name: EMBANK_TLS_CERT
  value: /etc/embank/tls/tls.crt
- name: EMBANK_TLS_KEY
  value: /etc/embank/tls/tls.key
{{- end }}
{{- end -}}
