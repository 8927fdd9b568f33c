# One kproxy in front of a whole cluster. Clients bootstrap from port 9192, and
# reach brokers 1, 2 and 3 on ports 9201, 9202 and 9203 of the same host.
upstream:
  bootstrap:
    - kafka-1.example.com:9092
    - kafka-2.example.com:9092
    - kafka-3.example.com:9092

listen:
  address: 0.0.0.0:9192

routing:
  mode: ports
  advertised_host: kproxy.example.com
  first_port: 9201
  first_node_id: 1
  # node_ports: {70001: 9200} # for a broker whose id is far from the others

limits:
  memory: 512MiB
