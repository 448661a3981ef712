{{/* Short enough that a StatefulSet's revision label, NAME-firehose-HASH, fits 63 characters. */}}
{{- define "standpipe.name" -}}
{{- $default := contains "standpipe" .Release.Name | ternary .Release.Name (printf "%s-standpipe" .Release.Name) -}}
{{- .Values.fullnameOverride | default $default | trunc 43 | trimSuffix "-" -}}
{{- end -}}

{{- define "standpipe.authSecret" -}}
{{- .Values.auth.existingSecret | default (include "standpipe.name" .) -}}
{{- end -}}

{{/* The components that keep running, with spaces between. */}}
{{- define "standpipe.components" -}}
{{- keys .Values.roles | sortAlpha | join " " }} gateway{{ if .Values.database.existingSecret }} database{{ end -}}
{{- end -}}

{{/* Selects every pod of the release. */}}
{{- define "standpipe.release" -}}
app.kubernetes.io/name: standpipe
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "standpipe.labels" -}}
{{ include "standpipe.release" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/*
The templates below take a component: a dict of `root` (the chart's context), `name` (such as a role,
"apply" or "test") and `values` (that component's part of the values).
*/}}

{{- define "standpipe.selector" -}}
{{ include "standpipe.release" .root }}
app.kubernetes.io/component: {{ .name }}
{{- end -}}

{{- define "standpipe.metadata" -}}
name: {{ include "standpipe.name" .root }}-{{ .name }}
namespace: {{ .root.Release.Namespace }}
labels:
  {{- include "standpipe.labels" .root | nindent 2 }}
  app.kubernetes.io/component: {{ .name }}
{{- end -}}
