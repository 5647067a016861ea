{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "embank.metadata" (list . "monitoring" "" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "embank.selector" (list . "server") | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- /* Otherwise Kubernetes's namespace would displace Embank's in the label of that name. */}}
      honorLabels: true
      {{- /* The alerts take a job for one store, and a pod's name outlasts its address. */}}
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ print .Release.Namespace "/" (include "embank.name" .) | quote }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: instance
{{- end }}
{{- if and .Values.serviceMonitor.enabled .Values.followers }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "embank.metadata" (list . "monitoring" "-followers" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "embank.selector" (list . "follower") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- /* A follower's name outlasts its pods. */}}
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ print .Release.Namespace "/" (include "embank.name" .) "-followers" | quote }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_part_of]
          targetLabel: instance
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "embank.metadata" (list . "monitoring" "" .Values.prometheusRule.labels) | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | required "the chart lacks files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "embank.metadata" (list . "monitoring" "-dashboard" .Values.dashboard.labels) | nindent 2 }}
data:
  embank.json: {{ .Files.Get "files/dashboard.json" | required "the chart lacks files/dashboard.json" | toJson }}
{{- end }}
