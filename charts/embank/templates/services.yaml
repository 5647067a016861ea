apiVersion: v1
kind: Service
metadata:
  {{- include "embank.metadata" (list . "client" "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  ipFamilies: [IPv4]
  selector: {{- include "embank.selector" (list . "server") | nindent 4 }}
  ports:
    - name: grpc
      port: 7421
      targetPort: grpc
---
apiVersion: v1
kind: Service
metadata: {{- include "embank.metadata" (list . "server" "-headless") | nindent 2 }}
spec:
  clusterIP: None
  ipFamilies: [IPv4]
  {{- /* Servers need each other before they are ready, and while they stop. */}}
  publishNotReadyAddresses: true
  selector: {{- include "embank.selector" (list . "server") | nindent 4 }}
  ports:
    - name: grpc
      port: 7421
      targetPort: grpc
    - name: metrics
      port: 9421
      targetPort: metrics
