# The least that works. Clients bootstrap from 127.0.0.1:9192, and kproxy changes
# only what a client or the broker could not read.
upstream:
  bootstrap: 127.0.0.1:9092
