# Mode ports with kproxy's own login, and ids that Helm would print as 1e+06.
brokers:
  - {id: 1000000, address: "kafka-1.example.com:9096"}
  - {id: 1000002, address: "kafka-2.example.com:9096"}
config:
  upstream:
    tls: {enabled: true}
    sasl: {mechanism: SCRAM-SHA-512, username: kproxy, password_file: login/password}
    shared_identity: true
  listen:
    tls: {enabled: true, cert_file: kproxy-tls/tls.crt, key_file: kproxy-tls/tls.key}
  routing: {advertised_host: kproxy.example.com, first_port: 19000, first_node_id: 1000000}
service: {type: LoadBalancer}
