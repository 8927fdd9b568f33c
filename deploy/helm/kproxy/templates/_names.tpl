{{/* 53 characters leave room for the longest suffix. */}}
{{- define "kproxy.name" -}}
{{- $name := ternary .Release.Name (printf "%s-kproxy" .Release.Name) (contains "kproxy" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{- define "kproxy.selector" -}}
app.kubernetes.io/name: kproxy
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "kproxy.labels" -}}
{{ include "kproxy.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Takes a list: the root, a suffix for the name, and further labels. */}}
{{- define "kproxy.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "kproxy.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "kproxy.labels" $root | fromYaml) (index . 2 | default dict) | toYaml | nindent 2 }}
{{- end -}}

{{- define "kproxy.host" -}}
{{- .Values.config.routing.advertised_host | default (printf "%s.%s.svc" (include "kproxy.name" .) .Release.Namespace) -}}
{{- end -}}
