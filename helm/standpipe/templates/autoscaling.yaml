{{- range $role, $values := .Values.roles }}
{{- if ($values.autoscaling).enabled }}
{{- if not $.Values.serviceMonitor.enabled }}
{{- fail "Autoscaling reads the lag from Prometheus: set serviceMonitor.enabled." }}
{{- end }}
{{- if lt (int $values.autoscaling.maxReplicas) (int $values.replicas) }}
{{- fail (printf "roles.%s.autoscaling.maxReplicas is below its replicas, which is the minimum." $role) }}
{{- end }}
{{- $name := printf "%s-%s" (include "standpipe.name" $) $role }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "standpipe.metadata" (dict "root" $ "name" $role) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ $name }}}
  # Never zero: the workers themselves report the lag.
  minReplicaCount: {{ max 1 $values.replicas }}
  maxReplicaCount: {{ $values.autoscaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      # Each change moves tables between workers, so go slowly.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
        scaleDown:
          stabilizationWindowSeconds: 900
          policies:
            - {type: Pods, value: 1, periodSeconds: 300}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "Autoscaling needs keda.prometheusUrl." $.Values.keda.prometheusUrl | quote }}
        query: sum(standpipe_stage_backlog_messages{namespace="{{ $.Release.Namespace }}",service="{{ $name }}"})
        threshold: {{ toJson $values.autoscaling.backlogPerReplica | quote }}
{{- end }}
{{- end }}
