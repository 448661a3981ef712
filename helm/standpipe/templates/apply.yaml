{{- $component := dict "root" . "name" "apply" "values" .Values.apply -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "standpipe.metadata" $component | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    # A failed Job stays, so that its log can say why.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 1
  template:
    metadata: {{- include "standpipe.podMetadata" $component | nindent 6 }}
    spec:
      restartPolicy: Never
      {{- include "standpipe.podSpec" $component | nindent 6 }}
      containers:
        - {{- include "standpipe.container" $component | nindent 10 }}
          args: [apply, --wait, {{ .Values.apply.waitSeconds | quote }}]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            {{- include "standpipe.environment" $component | trim | nindent 12 }}
            {{- include "standpipe.variables" .Values.scope | trim | nindent 12 }}
          volumeMounts: {{- include "standpipe.mounts" $component | nindent 12 }}
      volumes: {{- include "standpipe.volumes" $component | nindent 8 }}
