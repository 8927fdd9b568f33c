apiVersion: 1
providers:
  - name: kproxy
    type: file
    options:
      path: /etc/grafana/dashboards
