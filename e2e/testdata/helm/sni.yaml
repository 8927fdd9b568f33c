# Mode sni with identities, every optional object, and every limit.
brokers: [{id: 1, address: "kafka-1.example.com:9093"}]
config:
  upstream:
    bootstrap: ["kafka.example.com:9093"]
    tls:
      enabled: true
      ca_file: cluster-ca/ca.crt
      identities: [{subject: "CN=billing,O=Acme", cert_file: billing/user.crt, key_file: billing/user.key}]
  listen:
    tls: {enabled: true, cert_file: kproxy.tls/tls.crt, key_file: kproxy.tls/tls.key, client_ca_file: cluster-ca/clients.crt}
  routing: {mode: sni, host_template: "b{id}.kafka.example.com"}
  rewrite: {enabled: true, translate: always}
  rules:
    - topics: ["*-logs"]
      produce: {codec: zstd, level: -3, format: v2}
    - client_ids: ["123", "no"]
      fetch: {codec: gzip, accept: [gzip], merge: all, min_bytes: 1000000, max_wait: 100ms}
  limits:
    memory: 1073741824
    max_frame_bytes: 104857600
    max_batch_bytes: 1048588
    max_decompressed_bytes: 1.5MiB
    max_connections: 1000000
    stall_timeout: 1m30s
    codec_cores: 0.5
  metrics: {max_topics: 0, estimate: false, zones: {eu-west-1a: [10.0.0.0/20, "fd00::/8"]}}
  shutdown: {delay: 15s, drain: 100s}
service: {type: LoadBalancer, port: 443}
resources: {limits: {memory: 256Gi}}
serviceMonitor: {enabled: true}
prometheusRule: {enabled: true}
dashboard: {enabled: true}
