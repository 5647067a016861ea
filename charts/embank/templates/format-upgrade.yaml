{{- /*
Servers of different stored formats cannot work together, so they cannot be replaced one at a time.
If a cluster has a pod of an earlier format, these hooks delete the StatefulSet and all its pods, and
the upgrade then creates it anew, on the same claims. A pod without the label is of format 1.
*/ -}}
{{- $name := include "embank.name" . -}}
{{- $format := include "embank.storedFormat" . -}}
{{- $pods := list -}}
{{- $isDue := false -}}
{{- if and .Release.IsUpgrade (include "embank.isCluster" .) -}}
{{- /* One more, since this upgrade may lower `servers` by one. */ -}}
{{- range $number := until (add1 .Values.servers | int) -}}
{{- $pod := printf "%s-%d" $name $number -}}
{{- $pods = append $pods $pod -}}
{{- with lookup "v1" "Pod" $.Release.Namespace $pod -}}
{{- if lt (dig "labels" "embank-format" "1" .metadata | int) (int $format) -}}
{{- $isDue = true -}}
{{- /* While it has its name, Kubernetes may create none of the new pods after it. */ -}}
{{- if .metadata.deletionTimestamp -}}
{{- fail (printf "the pod %s is being deleted, and the upgrade to format %s has to replace all pods at once; wait until it is gone, or if its node is dead, delete the node" $pod $format) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}

{{- define "embank.formatUpgradeHook" -}}
{{ include "embank.metadata" (list . "format-upgrade" "-format-upgrade") }}
annotations:
  helm.sh/hook: pre-upgrade
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}

{{- if $isDue }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "embank.formatUpgradeHook" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "embank.formatUpgradeHook" . | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [statefulsets]
    resourceNames: [{{ quote $name }}]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods]
    resourceNames: {{ toJson $pods }}
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "embank.formatUpgradeHook" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-format-upgrade
subjects:
  - kind: ServiceAccount
    name: {{ $name }}-format-upgrade
    namespace: {{ quote .Release.Namespace }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "embank.formatUpgradeHook" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  {{- /* Helm's default timeout. A job that cannot start must not stop the servers days later. */}}
  activeDeadlineSeconds: 300
  template:
    metadata:
      labels: {{- include "embank.selector" (list . "format-upgrade") | nindent 8 }}
    spec:
      {{- include "embank.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}-format-upgrade
      restartPolicy: Never
      containers:
        {{- /* It runs in the new image, so that no server stops unless that can be pulled. */}}
        - name: stop-servers
          {{- include "embank.container" (list . .Values.image .Values.backup.resources) | nindent 10 }}
          command:
            - sh
            - -c
            - {{ .Files.Get "files/stop-servers.sh" | include "embank.literal" }}
            - stop-servers.sh
          args: {{ concat (list "/etc/embank/account" .Release.Namespace $name) $pods | toJson }}
          volumeMounts:
            - name: account
              mountPath: /etc/embank/account
              readOnly: true
      volumes:
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
{{- end }}
