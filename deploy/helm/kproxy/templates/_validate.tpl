{{/* What values.schema.json cannot say, or not with a message that helps. */}}
{{- define "kproxy.validate" -}}
{{- include "kproxy.validateRouting" .Values -}}
{{- include "kproxy.validateSecurity" .Values.config -}}
{{- include "kproxy.validateMemory" .Values -}}
{{- range $i, $rule := .Values.config.rules -}}
  {{- include "kproxy.validateRule" (list (printf "config.rules[%d]" $i) $rule) -}}
  {{- range $rule.zones -}}
    {{- if not (or (eq . "(other)") (contains "${" .) (hasKey (dig "metrics" "zones" dict $.Values.config) .)) -}}
      {{- fail (printf "config.rules[%d].zones: %q is not in config.metrics.zones" $i .) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range $key, $_ := include "kproxy.selector" . | fromYaml -}}
  {{- if hasKey ($.Values.podLabels | default dict) $key -}}
    {{- fail (printf "podLabels: %s selects the pods, and cannot be changed" $key) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "kproxy.validateRouting" -}}
{{- $routing := .config.routing -}}
{{- $seen := list -}}
{{- range $i, $broker := .brokers -}}
  {{- if has (int64 $broker.id) $seen -}}
    {{- fail (printf "brokers[%d].id: %d is listed twice" $i (int64 $broker.id)) -}}
  {{- end -}}
  {{- $seen = append $seen (int64 $broker.id) -}}
{{- end -}}
{{- range $key, $mode := dict "advertised_host" "ports" "first_port" "ports" "first_node_id" "ports" "node_ports" "ports" "host_template" "sni" -}}
  {{- if and (hasKey $routing $key) (ne $routing.mode $mode) -}}
    {{- fail (printf "config.routing.%s: needs config.routing.mode %s" $key $mode) -}}
  {{- end -}}
{{- end -}}
{{- if eq $routing.mode "ports" -}}
  {{- include "kproxy.validatePorts" . -}}
{{- else if not $routing.host_template -}}
  {{- fail "config.routing.host_template: mode sni needs one, such as b{id}.kafka.example.com" -}}
{{- else if not (dig "listen" "tls" "enabled" false .config) -}}
  {{- fail "config.listen.tls.enabled: must be true in mode sni, since the broker's name comes in the TLS handshake" -}}
{{- else if not (or .brokers (dig "upstream" "bootstrap" list .config)) -}}
  {{- fail "brokers: list them, or set config.upstream.bootstrap" -}}
{{- end -}}
{{- end -}}

{{- define "kproxy.validatePorts" -}}
{{- $routing := .config.routing -}}
{{- if not .brokers -}}
  {{- fail "brokers: mode ports needs every broker, to give each a port on the Service" -}}
{{- end -}}
{{- if and (eq .service.type "LoadBalancer") (not $routing.advertised_host) -}}
  {{- fail "config.routing.advertised_host: set it to the name by which clients reach the load balancer" -}}
{{- end -}}
{{- $given := $routing.node_ports | default dict -}}
{{- $ids := list -}}
{{- range .brokers -}}
  {{- $ids = append $ids (.id | int64 | toString) -}}
{{- end -}}
{{- $owners := dict -}}
{{- range $id, $value := $given -}}
  {{- $port := int64 $value -}}
  {{- if not (has $id $ids) -}}
    {{- fail (printf "config.routing.node_ports.%s: this id is not in brokers, so the Service would lack its port" $id) -}}
  {{- else if or (eq $port 9190 9192) (eq $port (int64 $.service.port)) -}}
    {{- fail (printf "config.routing.node_ports.%s: port %d is service.port or kproxy's own" $id $port) -}}
  {{- else if hasKey $owners (toString $port) -}}
    {{- fail (printf "config.routing.node_ports.%s: port %d is also that of node %s" $id $port (get $owners (toString $port))) -}}
  {{- end -}}
  {{- $_ := set $owners (toString $port) $id -}}
{{- end -}}
{{- range $i, $broker := .brokers -}}
  {{- $port := include "kproxy.brokerPort" (list $routing $broker) | int64 -}}
  {{- if hasKey $given ($broker.id | int64 | toString) -}}
  {{- else if lt (int64 $broker.id) (int64 $routing.first_node_id) -}}
    {{- fail (printf "brokers[%d].id: is below config.routing.first_node_id, so it has no port; give it one in config.routing.node_ports" $i) -}}
  {{- else if gt $port 65535 -}}
    {{- fail (printf "brokers[%d].id: would need port %d; give it one in config.routing.node_ports, or set config.routing.first_node_id to the lowest id" $i $port) -}}
  {{- else if hasKey $owners (toString $port) -}}
    {{- fail (printf "brokers[%d].id: would need port %d, which config.routing.node_ports gives to node %s" $i $port (get $owners (toString $port))) -}}
  {{- else if or (eq $port 9190 9192) (eq $port (int64 $.service.port)) -}}
    {{- fail (printf "brokers[%d].id: would need port %d, which is service.port or kproxy's own; change config.routing.first_port" $i $port) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "kproxy.validateSecurity" -}}
{{- $listen := dig "listen" "tls" dict . -}}
{{- $tls := dig "upstream" "tls" dict . -}}
{{- $shared := or $tls.cert_file (dig "upstream" "sasl" dict .) -}}
{{- range $side, $section := dict "listen" $listen "upstream" $tls -}}
  {{- if and (omit $section "enabled") (not $section.enabled) -}}
    {{- fail (printf "config.%s.tls.enabled: must be true, or the keys beside it have no effect" $side) -}}
  {{- end -}}
{{- end -}}
{{- range $key := list "cert_file" "key_file" -}}
  {{- if and $listen.enabled (not (get $listen $key)) -}}
    {{- fail (printf "config.listen.tls.%s: TLS needs one, as SECRET/KEY" $key) -}}
  {{- end -}}
{{- end -}}
{{- if and $tls.identities (not $listen.client_ca_file) -}}
  {{- fail "config.listen.tls.client_ca_file: config.upstream.tls.identities needs one, to verify who a client is" -}}
{{- else if and $tls.identities $shared -}}
  {{- fail "config.upstream.tls.identities: does not go with config.upstream.tls.cert_file or config.upstream.sasl" -}}
{{- else if and $shared (not (dig "upstream" "shared_identity" false .)) -}}
  {{- fail "config.upstream.shared_identity: brokers would take every client for one principal; if you mean that, set this to true" -}}
{{- end -}}
{{- end -}}

{{/* Takes a size in kproxy's spelling or Kubernetes'. */}}
{{- define "kproxy.bytes" -}}
{{- if kindIs "string" . -}}
  {{- $units := dict "" 1 "k" 1e3 "m" 1e6 "g" 1e9 "ki" 1024 "mi" 1048576 "gi" 1073741824 -}}
  {{- mulf (regexFind "[0-9.]+" .) (get $units (regexFind "[A-Za-z]*$" . | lower | trimSuffix "b")) | int64 -}}
{{- else -}}
  {{- int64 . -}}
{{- end -}}
{{- end -}}

{{- define "kproxy.validateMemory" -}}
{{- $budget := include "kproxy.bytes" .config.limits.memory | int64 -}}
{{- $limit := include "kproxy.bytes" .resources.limits.memory | int64 -}}
{{- if lt $limit (mul 2 $budget) -}}
  {{- fail (printf "resources.limits.memory: %d bytes is less than twice config.limits.memory, %d bytes" $limit $budget) -}}
{{- else if lt $limit (include "kproxy.bytes" (dig "requests" "memory" 0 .resources) | int64) -}}
  {{- fail "resources.requests.memory: is above resources.limits.memory" -}}
{{- end -}}
{{- end -}}

{{/*
Takes a list: a rule's path and the rule. Running pods refuse a bad rule and
carry on, so without this it would show only when the next pod fails to start.
*/}}
{{- define "kproxy.validateRule" -}}
{{- $path := first . -}}
{{- $rule := last . -}}
{{- $sections := pick $rule "produce" "fetch" -}}
{{- if not $sections -}}
  {{- fail (printf "%s: needs a produce or a fetch section" $path) -}}
{{- end -}}
{{- $levels := dict "gzip" (list -1 9) "lz4" (list 0 17) "zstd" (list -131072 22) -}}
{{- range $name, $section := $sections -}}
  {{- $codec := $section.codec | default "keep" -}}
  {{- if hasKey $section "level" -}}
    {{- $range := get $levels $codec -}}
    {{- if not $range -}}
      {{- fail (printf "%s.%s.level: needs codec gzip, lz4 or zstd" $path $name) -}}
    {{- else if or (lt (int $section.level) (first $range)) (gt (int $section.level) (last $range)) -}}
      {{- fail (printf "%s.%s.level: %s takes %d to %d" $path $name $codec (first $range) (last $range)) -}}
    {{- end -}}
  {{- end -}}
  {{- $written := eq $codec "auto" | ternary "zstd" $codec -}}
  {{- if and (eq $written "zstd") (has $section.format (list "v0" "v1")) -}}
    {{- fail (printf "%s.%s.format: %s cannot hold zstd" $path $name $section.format) -}}
  {{- else if and (hasKey $section "accept") (not (has $written (concat $section.accept (list "keep" "none")))) -}}
    {{- fail (printf "%s.%s.codec: %s is not in this rule's accept list" $path $name $written) -}}
  {{- else if and $section.min_bytes $rule.topics -}}
    {{- fail (printf "%s.%s.min_bytes: covers a whole request, so its rule cannot name topics" $path $name) -}}
  {{- end -}}
{{- end -}}
{{- end -}}
