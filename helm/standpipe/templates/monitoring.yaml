{{- define "standpipe.monitoringMetadata" -}}
name: {{ include "standpipe.name" .root }}
namespace: {{ .root.Release.Namespace }}
labels:
  {{- include "standpipe.labels" .root | nindent 2 }}
  {{- with .values.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "standpipe.monitoringMetadata" (dict "root" . "values" .Values.serviceMonitor) | nindent 2 }}
spec:
  # The alerts and the dashboard look for job="standpipe".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "standpipe.release" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_service_label_app_kubernetes_io_component]
          targetLabel: component
        - action: replace
          targetLabel: deployment
          replacement: {{ .Release.Namespace }}/{{ .Release.Name }}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "standpipe.monitoringMetadata" (dict "root" . "values" .Values.prometheusRule) | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "standpipe.monitoringMetadata" (dict "root" . "values" .Values.dashboard) | nindent 2 }}
data:
  standpipe.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
