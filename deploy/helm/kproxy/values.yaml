image:
  repository: kproxy
  tag: latest
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 2

# Every broker, by node id. In mode ports, each gets a port on the Service, and
# clients cannot reach one that is missing here. These are deploy/kustomize's.
brokers:
  - {id: 0, address: "kafka-0.kafka:9092"}
  - {id: 1, address: "kafka-1.kafka:9092"}
  - {id: 2, address: "kafka-2.kafka:9092"}

# kproxy's own keys, as in docs/configuration.md, with these differences:
# - The chart sets upstream.brokers, listen.address, admin.address and routing.advertised_port.
# - upstream.bootstrap defaults to the brokers above, and routing.advertised_host to the Service's name.
# - A *_file is SECRET/KEY, of an existing Secret: "cert_file: kproxy-tls/tls.crt".
# - An upstream.cluster_id that looks like a number needs quotes.
# - Names are in their documented case, and lists are YAML lists.
# Pods restart only for keys that kproxy does not reload.
config:
  routing:
    mode: ports # or sni
  rules: []
  # resources.limits.memory should cover twice the memory, and 128 KiB for each of max_connections (10000).
  limits:
    memory: 256MiB
  # In whole seconds. The pods' grace period follows from the two.
  shutdown:
    delay: 5s # for the Service to stop sending new connections
    drain: 20s
  log:
    format: json

# As in a container. They fill ${NAME} in the names and addresses of brokers and config.
env: [] # [{name: REGION, value: eu-west-1}]
envFrom: [] # [{secretRef: {name: kafka-login}}]

service:
  type: ClusterIP # or LoadBalancer
  port: 9192 # where clients bootstrap; in mode sni, the only port
  annotations: {}
  # These two apply only to a LoadBalancer.
  loadBalancerSourceRanges: []
  externalTrafficPolicy: Cluster # or Local, with which a LoadBalancer can keep the clients' addresses

resources:
  requests:
    cpu: 500m
  limits:
    memory: 1792Mi

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# These two need the Prometheus Operator, and the labels that your Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

fullnameOverride: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: [] # Empty prefers different nodes.
