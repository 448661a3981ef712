{{- $component := dict "root" . "name" "gateway" "values" .Values.gateway -}}
{{- $secret := include "standpipe.authSecret" . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "standpipe.metadata" $component | nindent 2 }}
  {{- with .Values.gateway.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector: {{- include "standpipe.selector" $component | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.gateway.service.port }}, targetPort: http}
{{- if .Values.public.enabled }}
{{- $service := .Values.public.service }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "standpipe.metadata" (dict "root" . "name" "public") | nindent 2 }}
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  {{- if ne $service.type "ClusterIP" }}
  externalTrafficPolicy: Local # keeps the client's address, by which its rate is limited
  {{- end }}
  selector: {{- include "standpipe.selector" $component | nindent 4 }}
  ports:
    - {name: public, port: {{ $service.port }}, targetPort: public}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "standpipe.metadata" $component | nindent 2 }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  selector:
    matchLabels: {{- include "standpipe.selector" $component | nindent 6 }}
  template:
    metadata: {{- include "standpipe.podMetadata" $component | nindent 6 }}
    spec:
      {{- include "standpipe.podSpec" $component | nindent 6 }}
      {{- include "standpipe.spread" $component | nindent 6 }}
      containers:
        - {{- include "standpipe.container" $component | nindent 10 }}
          args: [worker, gateway]
          ports:
            - {name: http, containerPort: 2480}
            {{- if .Values.public.enabled }}
            - {name: public, containerPort: 2482}
            {{- end }}
          env:
            - {name: STANDPIPE_BIND, value: ":2480"}
            {{- if .Values.public.enabled }}
            - {name: STANDPIPE_PUBLIC_BIND, value: ":2482"}
            {{- end }}
            {{- with .Values.database.existingSecret }}
            {{- include "standpipe.secretVariable" (list "DATABASE" . $.Values.database.secretKey) | trim | nindent 12 }}
            {{- end }}
            {{- include "standpipe.secretVariable" (list "ADMIN_PASSWORD" $secret "admin-password") | trim | nindent 12 }}
            {{- include "standpipe.secretVariable" (list "CLUSTER_SECRET" $secret "cluster-secret") | trim | nindent 12 }}
            {{- include "standpipe.environment" $component | trim | nindent 12 }}
          {{- include "standpipe.probes" . | nindent 10 }}
          volumeMounts: {{- include "standpipe.mounts" $component | nindent 12 }}
      volumes: {{- include "standpipe.volumes" $component | nindent 8 }}
