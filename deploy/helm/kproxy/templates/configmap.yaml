apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kproxy.metadata" (list . "" dict) | nindent 2 }}
data:
  kproxy.yaml: |
    {{- (include "kproxy.resolved" . | fromJson).config | toYaml | nindent 4 }}
