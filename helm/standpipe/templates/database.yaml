{{- if .Values.database.existingSecret }}
{{- $values := .Values.database }}
{{- $component := dict "root" . "name" "database" "values" $values -}}
{{ include "standpipe.workerService" $component }}
---
{{- /* Its offsets are in PostgreSQL, so it needs neither a volume nor a stable name. */}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "standpipe.metadata" $component | nindent 2 }}
spec:
  {{- if not $values.autoscaling.enabled }}
  replicas: {{ $values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "standpipe.selector" $component | nindent 6 }}
  template:
    metadata: {{- include "standpipe.podMetadata" $component | nindent 6 }}
    spec:
      {{- include "standpipe.podSpec" $component | nindent 6 }}
      {{- include "standpipe.spread" $component | nindent 6 }}
      containers:
        - {{- include "standpipe.container" $component | nindent 10 }}
          args: [worker, database, --wait, "300"]
          ports:
            - {name: http, containerPort: 2481}
          env:
            {{- include "standpipe.workerVariables" . | nindent 12 }}
            {{- include "standpipe.secretVariable" (list "DATABASE" $values.existingSecret $values.secretKey) | trim | nindent 12 }}
            {{- if $values.lexiconsConfigMap }}
            - {name: STANDPIPE_LEXICONS, value: /etc/standpipe/lexicons}
            {{- end }}
            {{- include "standpipe.environment" $component | trim | nindent 12 }}
          {{- include "standpipe.probes" . | nindent 10 }}
          volumeMounts:
            {{- include "standpipe.mounts" $component | nindent 12 }}
            {{- if $values.lexiconsConfigMap }}
            - {name: lexicons, mountPath: /etc/standpipe/lexicons, readOnly: true}
            {{- end }}
      volumes:
        {{- include "standpipe.volumes" $component | nindent 8 }}
        {{- with $values.lexiconsConfigMap }}
        - {name: lexicons, configMap: {name: {{ quote . }}}}
        {{- end }}
{{- else if .Values.database.lexiconsConfigMap }}
{{- fail "Lexicons are for the database: set database.existingSecret." }}
{{- end }}
