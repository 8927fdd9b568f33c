# A whole cluster behind one TLS port. Clients bootstrap from
# bootstrap.kafka.example.com:9192, and reach broker 1 as b1.kafka.example.com.
# DNS and the certificate must both cover *.kafka.example.com.
upstream:
  bootstrap:
    - kafka-1.internal:9092
    - kafka-2.internal:9092

listen:
  address: 0.0.0.0:9192
  tls:
    enabled: true
    cert_file: tls/wildcard.pem
    key_file: tls/wildcard.key

routing:
  mode: sni
  host_template: "b{id}.kafka.example.com"
