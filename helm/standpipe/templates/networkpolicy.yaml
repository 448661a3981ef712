{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- range $role := include "standpipe.components" . | splitList " " }}
{{- $component := dict "root" $ "name" $role }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "standpipe.metadata" $component | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "standpipe.selector" $component | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.kafkaTo }}, Egress{{ end }}]
  ingress:
    - ports:
        - port: http
      from:
        - podSelector:
            matchLabels: {{- include "standpipe.release" $ | nindent 14 }}
        {{- with concat $policy.metricsFrom (eq $role "gateway" | ternary $policy.gatewayFrom list) }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- if and (eq $role "gateway") $.Values.public.enabled }}
    - ports:
        - port: public
      {{- with $policy.publicFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- if $policy.kafkaTo }}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - to:
        - podSelector:
            matchLabels: {{- include "standpipe.release" $ | nindent 14 }}
        {{- toYaml $policy.kafkaTo | nindent 8 }}
        {{- if and $.Values.database.existingSecret (has $role (list "database" "gateway")) }}
        {{- if not $policy.databaseTo }}
        {{- fail "networkPolicy.kafkaTo restricts egress: name PostgreSQL in networkPolicy.databaseTo." }}
        {{- end }}
        {{- toYaml $policy.databaseTo | nindent 8 }}
        {{- end }}
    {{- if not (has $role (list "repos" "database")) }}
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock:
            cidr: 2000::/3
        - ipBlock:
            cidr: 64:ff9b::/96 # IPv4 hosts, through an IPv6-only cluster's NAT64
    {{- with $policy.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
