{{/* The parts that pods have in common. Each takes a component, as described in _names.tpl. */}}

{{- define "standpipe.podMetadata" -}}
labels:
  {{- include "standpipe.selector" . | nindent 2 }}
  {{- with .root.Values.podLabels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .root.Values.podAnnotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "standpipe.podSpec" -}}
{{- $values := .root.Values -}}
automountServiceAccountToken: false
{{- /* A Service named standpipe-something would set STANDPIPE_ variables. */}}
enableServiceLinks: false
securityContext: {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field := list "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.values $field | default (get $values $field) }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "standpipe.spread" -}}
topologySpreadConstraints:
  {{- $spread := .root.Values.spread }}
  {{- range concat $spread.topologyKeys $spread.required | uniq }}
  - topologyKey: {{ quote . }}
    maxSkew: 1
    {{- if has . $spread.required }}
    whenUnsatisfiable: DoNotSchedule
    minDomains: 2 # or a cluster with one such place would count as evenly filled
    {{- else }}
    whenUnsatisfiable: {{ $spread.whenUnsatisfiable }}
    {{- end }}
    nodeTaintsPolicy: Honor # a dead node is no place to keep room on
    labelSelector:
      matchLabels: {{- include "standpipe.selector" $ | nindent 8 }}
  {{- end }}
{{- end -}}

{{/* For Prometheus to find a worker's pods by. */}}
{{- define "standpipe.workerService" -}}
apiVersion: v1
kind: Service
metadata: {{- include "standpipe.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "standpipe.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 2481, targetPort: http}
{{- end -}}

{{- define "standpipe.container" -}}
{{- $image := .root.Values.image -}}
name: {{ .name }}
image: {{ printf "%s:%s" $image.repository ($image.tag | default .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext: {{- toYaml .root.Values.securityContext | nindent 2 }}
resources: {{- toYaml .values.resources | nindent 2 }}
{{- end -}}

{{/* /live stays up through a long restore and an absent broker; /ready does not. */}}
{{- define "standpipe.probes" -}}
startupProbe:
  httpGet: {path: /live, port: http}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 180 # longer than a starting worker waits for the broker
livenessProbe:
  httpGet: {path: /live, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /ready, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end -}}

{{/* The Secrets that are mounted under /etc/standpipe, by folder. */}}
{{- define "standpipe.secretFolders" -}}
{{- $tls := .Values.kafka.tls -}}
{{- toYaml (dict "kafka-ca" $tls.caSecret "kafka-client" $tls.clientSecret "grants" .Values.grants.existingSecret) -}}
{{- end -}}

{{- define "standpipe.mounts" -}}
- {name: tmp, mountPath: /tmp}
{{- range $folder, $secret := include "standpipe.secretFolders" .root | fromYaml }}
{{- if $secret }}
- {name: {{ $folder }}, mountPath: /etc/standpipe/{{ $folder }}, readOnly: true}
{{- end }}
{{- end }}
{{- if .root.Values.kafka.sasl.serviceAccountAudience }}
- {name: kafka-token, mountPath: /etc/standpipe/kafka-token, readOnly: true}
{{- end }}
{{- with .root.Values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{- define "standpipe.volumes" -}}
- {name: tmp, emptyDir: {}}
{{- range $folder, $secret := include "standpipe.secretFolders" .root | fromYaml }}
{{- if $secret }}
- {name: {{ $folder }}, secret: {secretName: {{ quote $secret }}}}
{{- end }}
{{- end }}
{{- with .root.Values.kafka.sasl.serviceAccountAudience }}
- name: kafka-token
  projected:
    sources:
      - serviceAccountToken: {path: token, audience: {{ quote . }}}
{{- end }}
{{- with .root.Values.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end -}}
