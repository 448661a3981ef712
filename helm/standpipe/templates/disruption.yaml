{{- if .Values.podDisruptionBudget.enabled }}
{{- range $role := include "standpipe.components" . | splitList " " }}
{{- $component := dict "root" $ "name" $role }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "standpipe.metadata" $component | nindent 2 }}
spec:
  maxUnavailable: {{ $.Values.podDisruptionBudget.maxUnavailable }}
  # While the broker is away no pod is ready, which must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "standpipe.selector" $component | nindent 6 }}
{{- end }}
{{- end }}
