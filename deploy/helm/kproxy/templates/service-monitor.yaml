{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "kproxy.metadata" (list . "" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "kproxy.selector" . | nindent 6 }}
      app.kubernetes.io/component: admin
  jobLabel: app.kubernetes.io/name
  endpoints:
    - port: admin
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
