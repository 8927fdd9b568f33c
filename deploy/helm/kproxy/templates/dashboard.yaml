{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kproxy.metadata" (list . "-dashboard" .Values.dashboard.labels) | nindent 2 }}
data:
  kproxy.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
