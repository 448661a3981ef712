{{- range $role, $values := .Values.roles }}
{{- $component := dict "root" $ "name" $role "values" $values }}
---
{{ include "standpipe.workerService" $component }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "standpipe.metadata" $component | nindent 2 }}
spec:
  serviceName: {{ include "standpipe.name" $ }}-{{ $role }}
  {{- if not ($values.autoscaling).enabled }}
  replicas: {{ $values.replicas }}
  {{- end }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "standpipe.selector" $component | nindent 6 }}
  template:
    metadata: {{- include "standpipe.podMetadata" $component | nindent 6 }}
    spec:
      {{- include "standpipe.podSpec" $component | nindent 6 }}
      {{- include "standpipe.spread" $component | nindent 6 }}
      containers:
        - {{- include "standpipe.container" $component | nindent 10 }}
          args: [worker, {{ $role }}, --wait, "300"]
          ports:
            - {name: http, containerPort: 2481}
          env:
            - name: STANDPIPE_MEMBER_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: STANDPIPE_DATA_DIR, value: /data}
            {{- include "standpipe.workerVariables" $ | nindent 12 }}
            {{- include "standpipe.environment" $component | trim | nindent 12 }}
          {{- include "standpipe.probes" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- include "standpipe.mounts" $component | nindent 12 }}
      volumes:
        {{- include "standpipe.volumes" $component | nindent 8 }}
  {{- if not $.Values.persistence.enabled }}
        - {name: data, emptyDir: {sizeLimit: {{ $values.storage }}}}
  {{- else }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $.Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $values.storage }}}
  {{- end }}
{{- end }}
