{{- /* Apart, so that a load balancer never publishes pages that have no login. */ -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "kproxy.metadata" (list . "-admin" (dict "app.kubernetes.io/component" "admin")) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "kproxy.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 9190}
