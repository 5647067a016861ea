{{- range .Values.followers }}
{{- $secrets := include "embank.callerSecrets" $ | fromJson }}
{{- $_ := set $secrets "source-tokens" .tokenSecret }}
{{- $_ = set $secrets "source-tls" .tlsSecret }}
{{- $labels := include "embank.selector" (list $ "follower") | fromYaml }}
{{- $_ = set $labels "app.kubernetes.io/part-of" .name }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "embank.metadata" (list $ "follower" (print "-follow-" .name)) | nindent 2 }}
spec:
  replicas: 1
  {{- /* Two followers of one table shut each other out. */}}
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- toYaml $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      {{- include "embank.pod" $ | nindent 6 }}
      containers:
        - name: follower
          {{- include "embank.container" (list $ $.Values.image $.Values.followerResources) | nindent 10 }}
          command:
            - embank
            - follow
            - --json
            - --metrics=0.0.0.0:9421
            - {{ print "--from=" (join "," .from) | quote }}
            - --namespace={{ .namespace | default "default" }}
            {{- with .fromNamespace }}
            - --from-namespace={{ . }}
            {{- end }}
            {{- range .tables }}
            - {{ include "embank.literal" (print "--table=" .) }}
            {{- end }}
            {{- if .weightsOnly }}
            - --weights-only
            {{- end }}
            {{- if .tokenSecret }}
            - --from-token-file=/etc/embank/source-tokens/tokens
            {{- end }}
            {{- if .tlsSecret }}
            - --from-tls-ca=/etc/embank/source-tls/ca.crt
            {{- end }}
            {{- if and .tlsSecret .clientCertificate }}
            - --from-tls-cert=/etc/embank/source-tls/tls.crt
            - --from-tls-key=/etc/embank/source-tls/tls.key
            {{- end }}
          env: {{- include "embank.callerEnv" (list $ (include "embank.addresses" $)) | nindent 12 }}
          ports:
            - name: metrics
              containerPort: 9421
          volumeMounts: {{- include "embank.secretMounts" $secrets | indent 12 }}
      volumes: {{- include "embank.secretVolumes" $secrets | indent 8 }}
{{- end }}
