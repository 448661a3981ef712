{{- /* Takes a component, whose name is that of its Service, with the Service's `port` and the values' `path`. */}}
{{- define "standpipe.ingress" }}
{{- $ingress := .values }}
{{- if $ingress.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "standpipe.metadata" . | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - hosts: [{{ quote $ingress.host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ required (printf "An Ingress needs %s.host." .path) $ingress.host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "standpipe.name" .root }}-{{ .name }}
                port: {name: {{ .port }}}
{{- end }}
{{- end }}

{{- if and .Values.public.ingress.enabled (not .Values.public.enabled) }}
{{- fail "public.ingress needs public.enabled." }}
{{- end }}
{{- include "standpipe.ingress" (dict "root" . "name" "gateway" "values" .Values.ingress "port" "http" "path" "ingress") }}
{{- include "standpipe.ingress" (dict "root" . "name" "public" "values" .Values.public.ingress "port" "public" "path" "public.ingress") }}
