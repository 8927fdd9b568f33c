# TLS on both sides. Each client's own SASL login passes through, so brokers
# see the same principals as without kproxy. Paths start at this file's folder.
upstream:
  bootstrap: kafka-1.example.com:9093
  # kproxy has no login with which to ask for the brokers when it starts.
  brokers:
    1: kafka-1.example.com:9093
    2: kafka-2.example.com:9093
    3: kafka-3.example.com:9093
  tls:
    enabled: true
    ca_file: tls/kafka-ca.pem

listen:
  address: 0.0.0.0:9192
  tls:
    enabled: true
    cert_file: tls/kproxy.pem
    key_file: tls/kproxy.key

routing:
  advertised_host: kproxy.example.com
  first_node_id: 1
