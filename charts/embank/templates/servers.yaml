{{- $secrets := include "embank.callerSecrets" . | fromJson -}}
{{- $_ := set $secrets "etcd" (include "embank.etcdSecret" .) -}}
{{- $_ = set $secrets "etcd-password" .Values.etcd.passwordSecret -}}
{{- $isCluster := include "embank.isCluster" . -}}
{{- $patience := $isCluster | empty | ternary 0 (int .Values.stopPatienceSeconds) -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "embank.metadata" (list . "server" "") | nindent 2 }}
spec:
  replicas: {{ int .Values.servers }}
  serviceName: {{ include "embank.name" . }}-headless
  {{- /* No server of a cluster gets ready alone. Upgrades still go one pod at a time. */}}
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels: {{- include "embank.selector" (list . "server") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "embank.selector" (list . "server") | nindent 8 }}
        embank-format: {{ include "embank.storedFormat" . | quote }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "embank.pod" . | nindent 6 }}
      {{- include "embank.spread" (list . "server") | nindent 6 }}
      {{- /* 60 s for handing shards over, 10 for calls in flight, and the rest for snapshots. */}}
      terminationGracePeriodSeconds: {{ add $patience 180 }}
      containers:
        - name: embank
          {{- include "embank.container" (list . .Values.image .Values.resources) | nindent 10 }}
          command: [embank, serve]
          args: {{- include "embank.flags" . | nindent 12 }}
          {{- /* The later one prevails while it exists. See new-store.yaml. */}}
          envFrom:
            - configMapRef:
                name: {{ include "embank.name" . }}-existing-store
            - configMapRef:
                name: {{ include "embank.name" . }}-new-store
                optional: true
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- if $isCluster }}
            - name: EMBANK_SERVE_ZONE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['topology.kubernetes.io/zone']
            {{- end }}
            {{- include "embank.callerEnv" (list . (include "embank.ownAddress" .)) | nindent 12 }}
          ports:
            - name: grpc
              containerPort: 7421
            - name: metrics
              containerPort: 9421
          {{- /* /healthz also answers while a journal is replayed, however long that takes. */}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /settledz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          {{- if $patience }}
          lifecycle:
            preStop:
              exec:
                command:
                  - sh
                  - -c
                  - | {{- .Files.Get "files/await-margin.sh" | trim | nindent 20 }}
                  - await-margin.sh
                  - {{ quote $patience }}
          {{- end }}
          volumeMounts:
            - name: data
              mountPath: /var/lib/embank
            {{- include "embank.secretMounts" $secrets | indent 12 }}
      {{- with include "embank.secretVolumes" $secrets }}
      volumes: {{- indent 8 . }}
      {{- end }}
  volumeClaimTemplates: {{- include "embank.claim" .Values.storage | nindent 4 }}
{{- if $isCluster }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "embank.metadata" (list . "server" "") | nindent 2 }}
spec:
  {{- /* Pods that are evicted together would each see a full redundancy, and all stop. */}}
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "embank.selector" (list . "server") | nindent 6 }}
{{- end }}
