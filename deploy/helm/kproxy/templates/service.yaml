apiVersion: v1
kind: Service
metadata:
  {{- include "kproxy.metadata" (list . "" dict) | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- /* An API server refuses both keys on a ClusterIP Service. */}}
  {{- if eq .Values.service.type "LoadBalancer" }}
  externalTrafficPolicy: {{ .Values.service.externalTrafficPolicy | default "Cluster" }}
  {{- with .Values.service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  selector:
    {{- include "kproxy.selector" . | nindent 4 }}
  ports:
    - {name: kafka, port: {{ int64 .Values.service.port }}, targetPort: kafka}
    {{- if eq .Values.config.routing.mode "ports" }}
    {{- range .Values.brokers }}
    - {name: broker-{{ int64 .id }}, port: {{ include "kproxy.brokerPort" (list $.Values.config.routing .) }}}
    {{- end }}
    {{- end }}
