{{- if include "embank.bundlesEtcd" . }}
{{- $secrets := dict "etcd" (include "embank.etcdSecret" .) }}
{{- $scheme := $secrets.etcd | empty | ternary "http" "https" }}
{{- $own := print $scheme "://$(POD_NAME)." (include "embank.domain" (list . "-etcd")) }}
{{- $members := list }}
{{- range include "embank.etcdHosts" . | splitList " " }}
{{- $members = append $members (printf "%s=%s://%s:2380" (splitList "." . | first) $scheme .) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "embank.metadata" (list . "etcd" "-etcd") | nindent 2 }}
spec:
  replicas: {{ int .Values.etcd.members }}
  serviceName: {{ include "embank.name" . }}-etcd
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "embank.selector" (list . "etcd") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "embank.selector" (list . "etcd") | nindent 8 }}
    spec:
      {{- include "embank.pod" . | nindent 6 }}
      {{- include "embank.spread" (list . "etcd") | nindent 6 }}
      containers:
        - name: etcd
          {{- include "embank.container" (list . .Values.etcd.image .Values.etcd.resources) | nindent 10 }}
          command: [etcd]
          args:
            - --name=$(POD_NAME)
            - --data-dir=/var/lib/etcd/data
            - --listen-client-urls={{ $scheme }}://0.0.0.0:2379
            - --listen-peer-urls={{ $scheme }}://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls={{ $own }}:2379
            - --initial-advertise-peer-urls={{ $own }}:2380
            - --initial-cluster={{ join "," $members }}
            - --auto-compaction-retention=1h
            {{- /* Otherwise a member that returns forces an election, in which leases run out. */}}
            - --pre-vote
            - --logger=zap
            {{- if $secrets.etcd }}
            {{- range list "" "peer-" }}
            - --{{ . }}cert-file=/etc/embank/etcd/tls.crt
            - --{{ . }}key-file=/etc/embank/etcd/tls.key
            - --{{ . }}trusted-ca-file=/etc/embank/etcd/ca.crt
            - --{{ . }}client-cert-auth
            {{- end }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          ports:
            - name: client
              containerPort: 2379
            - name: peer
              containerPort: 2380
            - name: health
              containerPort: 2381
          {{- /* There is no liveness probe, since /health fails on every member without a quorum. */}}
          readinessProbe:
            httpGet: {path: /health, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - name: data
              mountPath: /var/lib/etcd
            {{- include "embank.secretMounts" $secrets | indent 12 }}
      {{- with include "embank.secretVolumes" $secrets }}
      volumes: {{- indent 8 . }}
      {{- end }}
  volumeClaimTemplates: {{- include "embank.claim" .Values.etcd.storage | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "embank.metadata" (list . "etcd" "-etcd") | nindent 2 }}
spec:
  clusterIP: None
  ipFamilies: [IPv4]
  publishNotReadyAddresses: true
  selector: {{- include "embank.selector" (list . "etcd") | nindent 4 }}
  ports:
    - name: client
      port: 2379
    - name: peer
      port: 2380
{{- with div .Values.etcd.members 2 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "embank.metadata" (list $ "etcd" "-etcd") | nindent 2 }}
spec:
  maxUnavailable: {{ . }}
  selector:
    matchLabels: {{- include "embank.selector" (list $ "etcd") | nindent 6 }}
{{- end }}
{{- end }}
