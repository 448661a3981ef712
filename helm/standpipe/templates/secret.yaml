{{- if not .Values.auth.existingSecret }}
{{- $name := include "standpipe.name" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "standpipe.labels" . | nindent 4 }}
data:
  {{- range list "admin-password" "cluster-secret" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
{{- end }}
