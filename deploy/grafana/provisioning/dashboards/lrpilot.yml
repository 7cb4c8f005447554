apiVersion: 1
providers:
  - name: lrpilot
    type: file
    options:
      path: /etc/grafana/dashboards
