# Brokers that know clients by certificate. kproxy shows them a certificate of
# its own for each client, so ACLs and quotas keep their meaning. Clients that
# are not listed are refused.
upstream:
  bootstrap: kafka-1.example.com:9093
  # kproxy never uses a client's certificate to ask for the brokers.
  brokers:
    1: kafka-1.example.com:9093
    2: kafka-2.example.com:9093
  tls:
    enabled: true
    ca_file: tls/kafka-ca.pem
    identities:
      - subject: "CN=billing,O=Acme"
        cert_file: tls/billing.pem
        key_file: tls/billing.key
      - subject: "CN=search,O=Acme"
        cert_file: tls/search.pem
        key_file: tls/search.key

listen:
  address: 0.0.0.0:9192
  tls:
    enabled: true
    cert_file: tls/kproxy.pem
    key_file: tls/kproxy.key
    client_ca_file: tls/clients-ca.pem

routing:
  advertised_host: kproxy.example.com
  first_node_id: 1
