{{/* A setting's value as its variable holds it: lists with commas, maps as NAME=VALUE. */}}
{{- define "standpipe.text" -}}
{{- if kindIs "string" . -}}
  {{- . -}}
{{- else if kindIs "slice" . -}}
  {{- join "," . -}}
{{- else if kindIs "map" . -}}
  {{- $pairs := list -}}
  {{- range $name, $value := . -}}
    {{- $pairs = append $pairs (printf "%s=%s" $name (include "standpipe.text" $value)) -}}
  {{- end -}}
  {{- join "," $pairs -}}
{{- else if not (kindIs "invalid" .) -}}
  {{- /* Printed plainly, a million would become 1e+06. */ -}}
  {{- toJson . -}}
{{- end -}}
{{- end -}}

{{/* Variables for a map of settings. An empty one is left to its default. */}}
{{- define "standpipe.variables" -}}
{{- range $name, $value := . }}
{{- with include "standpipe.text" $value }}
- name: STANDPIPE_{{ upper $name }}
  value: {{ quote . }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Takes a list: the variable without its prefix, the Secret, the key. */}}
{{- define "standpipe.secretVariable" }}
- name: STANDPIPE_{{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 | quote }}}
{{- end -}}

{{/* How a worker's peers reach it. With no host, it listens on IPv4 and IPv6 alike. */}}
{{- define "standpipe.workerVariables" -}}
- name: STANDPIPE_ADVERTISE_HOST
  valueFrom:
    fieldRef: {fieldPath: status.podIP}
- {name: STANDPIPE_WORKER_BIND, value: ":2481"}
{{- include "standpipe.secretVariable" (list "CLUSTER_SECRET" (include "standpipe.authSecret" .) "cluster-secret") }}
{{- end -}}

{{/* What every component that talks to Kafka is told. */}}
{{- define "standpipe.environment" -}}
{{- $values := .root.Values -}}
{{- $kafka := $values.kafka -}}
{{- $sasl := $kafka.sasl -}}
{{- $settings := dict
  "broker" (join "," $kafka.brokers | required "Set kafka.brokers to your Kafka's HOST:PORT.")
  "topic_prefix" $kafka.topicPrefix
  "partitions" $kafka.partitions
  "replication" $kafka.replication
  "min_isr" $kafka.minIsr
  "sasl_mechanism" $sasl.mechanism
  "sasl_token_url" $sasl.tokenUrl
  "sasl_scope" $sasl.scope
  "sasl_extension" $sasl.extensions
  "sasl_aws_region" $sasl.awsRegion
-}}
{{- $byToken := or $sasl.tokenUrl $sasl.serviceAccountAudience $sasl.awsRegion -}}
{{- if ne (not $byToken) (ne $sasl.mechanism "OAUTHBEARER") -}}
  {{- fail "kafka.sasl.mechanism OAUTHBEARER goes with kafka.sasl.tokenUrl, serviceAccountAudience or awsRegion." -}}
{{- end -}}
{{- if $sasl.serviceAccountAudience -}}
  {{- $_ := set $settings "sasl_token_file" "/etc/standpipe/kafka-token/token" -}}
{{- end -}}
{{- if $kafka.tls.enabled -}}
  {{- $_ := set $settings "broker_tls" true -}}
{{- end -}}
{{- if $kafka.tls.caSecret -}}
  {{- $_ := set $settings "broker_ca_file" "/etc/standpipe/kafka-ca/ca.crt" -}}
{{- end -}}
{{- if $kafka.tls.clientSecret -}}
  {{- $_ := set $settings "broker_cert_file" "/etc/standpipe/kafka-client/tls.crt" -}}
  {{- $_ := set $settings "broker_key_file" "/etc/standpipe/kafka-client/tls.key" -}}
{{- end -}}
{{- if $values.grants.existingSecret -}}
  {{- $_ := set $settings "grants_file" "/etc/standpipe/grants/grants.yaml" -}}
{{- end -}}
{{- range $layer := list $values.settings .values.settings -}}
  {{- range $name, $value := $layer -}}
    {{- $_ := set $settings $name $value -}}
  {{- end -}}
{{- end -}}
{{- include "standpipe.variables" $settings }}
{{- if or $sasl.tokenUrl (and $sasl.mechanism (not $byToken)) }}
{{- $login := .values.saslSecret | default $sasl.existingSecret | required (printf "SASL needs kafka.sasl.existingSecret, or a saslSecret for %s." .name) }}
{{- include "standpipe.secretVariable" (list "SASL_USERNAME" $login "username") }}
{{- if not $sasl.serviceAccountAudience }}
{{- include "standpipe.secretVariable" (list "SASL_PASSWORD" $login "password") }}
{{- end }}
{{- end }}
{{- with $values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end -}}
