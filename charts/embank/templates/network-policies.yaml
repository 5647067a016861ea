{{- /* Takes (list $ COMPONENT), and gives its pods as a policy's peer. */ -}}
{{- define "embank.peer" -}}
- podSelector:
    matchLabels: {{- include "embank.selector" . | nindent 6 }}
{{- end -}}

{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "embank.metadata" (list . "server" "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "embank.selector" (list . "server") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7421}]
      from:
        {{- range list "server" "backup" "new-store" "follower" }}
        {{- include "embank.peer" (list $ .) | nindent 8 }}
        {{- end }}
        {{- with .Values.networkPolicy.clients }}{{ toYaml . | nindent 8 }}{{ end }}
    {{- /* A rule with an empty list would let everybody in. */}}
    {{- with .Values.networkPolicy.monitors }}
    - ports: [{port: 9421}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- if .Values.followers }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "embank.metadata" (list . "follower" "-followers") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "embank.selector" (list . "follower") | nindent 6 }}
  policyTypes: [Ingress]
  {{- with .Values.networkPolicy.monitors }}
  ingress:
    - ports: [{port: 9421}]
      from: {{- toYaml . | nindent 8 }}
  {{- end }}
{{- end }}
{{- if include "embank.bundlesEtcd" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "embank.metadata" (list . "etcd" "-etcd") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "embank.selector" (list . "etcd") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 2379}]
      from: {{- include "embank.peer" (list . "server") | nindent 8 }}
    - ports: [{port: 2380}]
      from: {{- include "embank.peer" (list . "etcd") | nindent 8 }}
{{- end }}
{{- end }}
