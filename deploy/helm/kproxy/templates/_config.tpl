{{/* Helm reads every number as a float, and prints a large one with an exponent: hence each int64. */}}

{{/* Takes a list: config.routing and a broker. */}}
{{- define "kproxy.brokerPort" -}}
{{- $routing := first . -}}
{{- $id := int64 (last .).id -}}
{{- $counted := sub (add ($routing.first_port | default 9193 | int64) $id) ($routing.first_node_id | default 0 | int64) -}}
{{- get ($routing.node_ports | default dict) (toString $id) | default $counted | int64 -}}
{{- end -}}

{{/* Returns, as JSON, kproxy's configuration and the Secrets that it names. */}}
{{- define "kproxy.resolved" -}}
{{- $config := deepCopy .Values.config -}}
{{- $upstream := $config.upstream | default dict -}}
{{- $listen := $config.listen | default dict -}}

{{- $brokers := dict -}}
{{- $addresses := list -}}
{{- range .Values.brokers -}}
  {{- $_ := set $brokers (.id | int64 | toString) .address -}}
  {{- $addresses = append $addresses .address -}}
{{- end -}}
{{- $_ := set $upstream "brokers" $brokers -}}
{{- $_ = set $upstream "bootstrap" ($upstream.bootstrap | default (sortAlpha $addresses)) -}}
{{- $_ = set $config "upstream" $upstream -}}
{{- $_ = set $config "listen" (set $listen "address" ":9192") -}}
{{- $_ = set $config "admin" (set ($config.admin | default dict) "address" ":9190") -}}
{{- if eq $config.routing.mode "ports" -}}
  {{- $_ = set $config.routing "advertised_host" (include "kproxy.host" .) -}}
{{- else -}}
  {{- $_ = set $config.routing "advertised_port" (int64 .Values.service.port) -}}
{{- end -}}

{{- $secrets := list -}}
{{- range $section := concat (list $listen.tls $upstream.tls $upstream.sasl) (dig "tls" "identities" list $upstream) -}}
  {{- range $key, $value := $section -}}
    {{- if hasSuffix "_file" $key -}}
      {{- $secrets = append $secrets (dir $value) -}}
      {{- $_ = set $section $key (print "/etc/kproxy-secrets/" $value) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- dict "config" $config "secrets" ($secrets | uniq | sortAlpha) | toJson -}}
{{- end -}}

{{/*
Takes the resolved configuration, and sums what kproxy takes up only at start.
Of the TLS files, that is whether clients are verified and whom brokers see.
*/}}
{{- define "kproxy.restartChecksum" -}}
{{- $rest := omit . "rules" "rewrite" "log" "listen" "upstream" "metrics" -}}
{{- $metrics := omit (.metrics | default dict) "zones" -}}
{{- $listen := .listen.tls | default dict -}}
{{- $tls := .upstream.tls | default dict -}}
{{- $sasl := .upstream.sasl | default dict -}}
{{- $access := list (empty $listen.enabled) (empty $listen.client_ca_file) (empty $tls.enabled) (empty $tls.cert_file) (empty $tls.identities) -}}
{{- list $rest $metrics .upstream.bootstrap .upstream.cluster_id .upstream.brokers $sasl.mechanism $sasl.username $access | toJson | sha256sum -}}
{{- end -}}
