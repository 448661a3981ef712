{{- /* Expressions have commas of their own, and Kubernetes would expand a $(NAME) in one. */}}
{{- $where := join "\n" .Values.scope.where | replace "$" "$$" }}
{{- $scope := set (deepCopy .Values.scope) "where" $where }}
{{- /* A rollback runs the hook of the revision that it returns to, with that revision's scope. */}}
{{- range $name, $hooks := dict "apply" "pre-install,pre-upgrade" "rollback" "pre-rollback" }}
{{- $component := dict "root" $ "name" $name "values" $.Values.apply }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "standpipe.metadata" $component | nindent 2 }}
  annotations:
    helm.sh/hook: {{ $hooks }}
    # A failed Job stays, so that its log can say why.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 1
  template:
    metadata: {{- include "standpipe.podMetadata" $component | nindent 6 }}
    spec:
      restartPolicy: Never
      {{- include "standpipe.podSpec" $component | nindent 6 }}
      containers:
        - {{- include "standpipe.container" $component | nindent 10 }}
          args: [apply, --wait, {{ $.Values.apply.waitSeconds | quote }}{{ if eq $name "rollback" }}, --rollback{{ end }}]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            {{- include "standpipe.environment" $component | trim | nindent 12 }}
            {{- include "standpipe.variables" $scope | trim | nindent 12 }}
          volumeMounts: {{- include "standpipe.mounts" $component | nindent 12 }}
      volumes: {{- include "standpipe.volumes" $component | nindent 8 }}
{{- end }}
