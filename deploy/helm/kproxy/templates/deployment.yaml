{{- include "kproxy.validate" . -}}
{{- $resolved := include "kproxy.resolved" . | fromJson -}}
{{- $shutdown := .Values.config.shutdown -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kproxy.metadata" (list . "" dict) | nindent 2 }}
spec:
  replicas: {{ int64 .Values.replicaCount }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "kproxy.selector" . | nindent 6 }}
  template:
    metadata:
      {{- /* Not the chart's version, which would restart the pods for nothing. */}}
      labels:
        {{- merge (include "kproxy.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- $checksum := dict "checksum/restart-keys" (include "kproxy.restartChecksum" $resolved.config) }}
        {{- merge $checksum (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add (trimSuffix "s" $shutdown.delay) (trimSuffix "s" $shutdown.drain) 5 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}:
        {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "kproxy.selector" . | nindent 14 }}
        {{- end }}
      containers:
        - name: kproxy
          image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- range $key, $value := pick .Values "env" "envFrom" }}
          {{- if $value }}
          {{ $key }}:
            {{- toYaml $value | nindent 12 }}
          {{- end }}
          {{- end }}
          ports:
            - {name: kafka, containerPort: 9192}
            - {name: admin, containerPort: 9190}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          {{- /* Whole folders: a subPath is never updated. */}}
          volumeMounts:
            - {name: config, mountPath: /etc/kproxy, readOnly: true}
            {{- range $i, $secret := $resolved.secrets }}
            - {name: secret-{{ $i }}, mountPath: /etc/kproxy-secrets/{{ $secret }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "kproxy.name" . }}}
        {{- range $i, $secret := $resolved.secrets }}
        - name: secret-{{ $i }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
