# One app's records: every repo that has a com.example collection, and only those collections.
# Repos are found through a directory, read by ranges, and followed by Jetstream's hints.
image:
  repository: registry.example.com/standpipe

scope:
  app: [com.example.*]
  # A directory takes only exact names. Others that fit the prefix are learnt.
  collection: [com.example.note]

settings:
  contact: ops@example.com

kafka:
  brokers: [kafka.example.com:9092]
