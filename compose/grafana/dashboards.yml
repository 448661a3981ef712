apiVersion: 1
providers:
  - name: standpipe
    type: file
    options: {path: /etc/grafana/dashboards}
