{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- range $role := append (keys .Values.roles | sortAlpha) "gateway" }}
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
  {{- if $policy.kafkaTo }}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - to:
        - podSelector:
            matchLabels: {{- include "standpipe.release" $ | nindent 14 }}
        {{- toYaml $policy.kafkaTo | nindent 8 }}
    {{- if ne $role "repos" }}
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock:
            cidr: 2000::/3
    {{- with $policy.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
