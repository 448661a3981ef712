{{- $scalable := deepCopy .Values.roles }}
{{- if .Values.database.existingSecret }}
{{- $_ := set $scalable "database" .Values.database }}
{{- end }}
{{- range $role, $values := $scalable }}
{{- if ($values.autoscaling).enabled }}
{{- if not $.Values.serviceMonitor.enabled }}
{{- fail "Autoscaling reads the lag from Prometheus: set serviceMonitor.enabled." }}
{{- end }}
{{- if lt (int $values.autoscaling.maxReplicas) (int $values.replicas) }}
{{- fail (printf "The autoscaling.maxReplicas of %s is below its replicas, which is the minimum." $role) }}
{{- end }}
{{- $name := printf "%s-%s" (include "standpipe.name" $) $role }}
{{- $own := printf `{namespace="%s",service="%s"}` $.Release.Namespace $name }}
{{- $query := printf "sum(standpipe_stage_backlog_messages%s)" $own }}
{{- if has $role (list "hosts" "identity") }}
{{- /* These read a message at once, and keep the work that it asks for in a queue. */}}
{{- $query = printf "(%s or vector(0)) + (sum(standpipe_queue_depth%s) or vector(0))" $query $own }}
{{- else if eq $role "database" }}
{{- $query = printf `max(standpipe_group_lag_events{namespace="%s",service="%s-gateway",group="%sdatabase"})` $.Release.Namespace (include "standpipe.name" $) $.Values.kafka.topicPrefix }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "standpipe.metadata" (dict "root" $ "name" $role) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: {{ eq $role "database" | ternary "Deployment" "StatefulSet" }}, name: {{ $name }}}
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
        query: {{ quote $query }}
        threshold: {{ toJson $values.autoscaling.backlogPerReplica | quote }}
{{- end }}
{{- end }}
