apiVersion: 1
providers:
  - name: slotcast
    type: file
    options: {path: /etc/grafana/dashboards}
