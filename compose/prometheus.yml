global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: standpipe
    # Compose gives a service's name one address for each of its containers.
    dns_sd_configs:
      - {names: [firehose, hosts, identity, repos, database], type: A, port: 2481, refresh_interval: 10s}
      - {names: [gateway], type: A, port: 2480, refresh_interval: 10s}
    relabel_configs:
      - {source_labels: [__meta_dns_name], target_label: component}
      - {target_label: deployment, replacement: compose}
