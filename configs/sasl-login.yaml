# An old client that has neither TLS nor SASL, and a cluster that wants both.
# kproxy runs beside the client and logs in for it. Whoever reaches kproxy acts
# as this user, so it listens on loopback only.
upstream:
  bootstrap: kafka-1.example.com:9093
  tls:
    enabled: true
  sasl:
    mechanism: SCRAM-SHA-512
    username: appliance
    password_file: /run/secrets/kafka-password
  shared_identity: true

listen:
  address: 127.0.0.1:9192
