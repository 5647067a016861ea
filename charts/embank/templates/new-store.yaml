{{- /*
The servers run with --create never, unless the ConfigMap NAME-new-store permits otherwise when a
container starts. Hooks make that permit before a first installation, and take it away once the store
answers. It is no part of the pods, so this restarts none, and no rollback brings it back.

Only an installation that finds no claim of the servers gets a permit. Without a connection, as in
`helm template`, `lookup` gives no list at all, and then there is none either.
*/ -}}
{{- $name := include "embank.name" . -}}
{{- $isNew := false -}}
{{- if .Release.IsInstall -}}
{{- $claims := lookup "v1" "PersistentVolumeClaim" .Release.Namespace "" -}}
{{- $isNew = not (empty $claims) -}}
{{- range get $claims "items" | default list -}}
{{- if regexMatch (printf "^data-%s-[0-9]+$" $name) .metadata.name }}{{ $isNew = false }}{{ end -}}
{{- end -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "embank.metadata" (list . "server" "-existing-store") | nindent 2 }}
data:
  EMBANK_SERVE_CREATE: never
{{- if $isNew }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "embank.metadata" (list . "new-store" "-new-store") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install
data:
  EMBANK_SERVE_CREATE: if-missing
  {{- if include "embank.isCluster" . }}
  EMBANK_SERVE_SERVERS: {{ int .Values.servers | quote }}
  {{- end }}
{{- end }}
{{- /* An installation that has failed leaves its permit to the upgrade that mends it. */}}
{{- if or $isNew (lookup "v1" "ConfigMap" .Release.Namespace (print $name "-new-store")) }}
{{- $secrets := include "embank.callerSecrets" . | fromJson }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "embank.metadata" (list . "new-store" "-new-store") | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    metadata:
      labels: {{- include "embank.selector" (list . "new-store") | nindent 8 }}
    spec:
      {{- include "embank.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: await-store
          {{- include "embank.container" (list . .Values.image .Values.backup.resources) | nindent 10 }}
          command: [embank, status, --timeout=300]
          env: {{- include "embank.callerEnv" (list . (include "embank.addresses" .)) | nindent 12 }}
          {{- with include "embank.secretMounts" $secrets }}
          volumeMounts: {{- indent 12 . }}
      volumes: {{- include "embank.secretVolumes" $secrets | indent 8 }}
          {{- end }}
---
{{- /* Helm deletes the permit to make way for this one, and then this one. */}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "embank.metadata" (list . "new-store" "-new-store") | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-delete
    helm.sh/hook-weight: "1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
