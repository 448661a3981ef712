# One app's records: every repo that has a com.example collection, and only those collections.
image:
  repository: registry.example.com/standpipe

scope:
  signal: [com.example.*]
  collection: [com.example.*]

settings:
  contact: ops@example.com

kafka:
  brokers: [kafka.example.com:9092]
