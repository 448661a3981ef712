# One app's records in PostgreSQL, typed by its lexicons, with queries and /subscribe in public.
#
#   kubectl create secret generic app-database --from-literal=url=postgresql://...
#   kubectl create configmap app-lexicons --from-file=lexicons/com/example
image:
  repository: registry.example.com/standpipe

scope:
  app: [com.example.note]

settings:
  contact: ops@example.com

kafka:
  brokers: [kafka.example.com:9092]

database:
  existingSecret: app-database
  lexiconsConfigMap: app-lexicons

public:
  enabled: true
  ingress:
    enabled: true
    host: api.example.com
    tlsSecret: api-tls
