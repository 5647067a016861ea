{{- if .Values.backup.enabled }}
{{- $backup := .Values.backup }}
{{- $secrets := include "embank.callerSecrets" . | fromJson }}
{{- $_ := set $secrets "s3" $backup.s3Secret }}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "embank.metadata" (list . "backup" "-backup") | nindent 2 }}
spec:
  schedule: {{ quote $backup.schedule }}
  timeZone: {{ quote $backup.timeZone }}
  {{- /* Pruning would remove the pieces of a copy that is under way. */}}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: {{ int $backup.deadlineSeconds }}
      {{- /* Each try takes and prunes checkpoints, so retries would push the older ones out. */}}
      backoffLimit: 0
      template:
        metadata:
          labels: {{- include "embank.selector" (list . "backup") | nindent 12 }}
        spec:
          {{- include "embank.pod" . | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: backup
              {{- include "embank.container" (list . .Values.image $backup.resources) | nindent 14 }}
              command:
                - sh
                - -c
                - | {{- .Files.Get "files/backup.sh" | trim | nindent 18 }}
                - backup.sh
                {{- range $backup.buckets }}
                - {{ include "embank.literal" . }}
                {{- end }}
                {{- range $backup.claims }}
                - /mnt/{{ . }}/{{ include "embank.name" $ }}
                {{- end }}
              {{- with $backup.s3Secret }}
              envFrom:
                - secretRef:
                    name: {{ quote . }}
              {{- end }}
              env:
                {{- include "embank.callerEnv" (list . (include "embank.addresses" .)) | nindent 16 }}
                - name: BACKUP_NAMESPACES
                  value: {{ join " " $backup.namespaces | quote }}
                - name: BACKUP_PREFIX
                  value: {{ quote $backup.prefix }}
                - name: BACKUP_KEEP
                  value: {{ int $backup.keep | quote }}
                - name: BACKUP_KEEP_COPIES
                  value: {{ int $backup.keepCopies | quote }}
                {{- if not (kindIs "invalid" $backup.parity) }}
                - name: BACKUP_PARITY
                  value: {{ int $backup.parity | quote }}
                {{- end }}
                - name: TMPDIR
                  value: /mnt/.scratch
              volumeMounts:
                - name: scratch
                  mountPath: /mnt/.scratch
                {{- include "embank.secretMounts" $secrets | indent 16 }}
                {{- range $number, $claim := $backup.claims }}
                - name: copies-{{ $number }}
                  mountPath: /mnt/{{ $claim }}
                {{- end }}
          volumes:
            - name: scratch
              emptyDir: {}
            {{- include "embank.secretVolumes" $secrets | indent 12 }}
            {{- range $number, $claim := $backup.claims }}
            - name: copies-{{ $number }}
              persistentVolumeClaim:
                claimName: {{ quote $claim }}
            {{- end }}
{{- end }}
