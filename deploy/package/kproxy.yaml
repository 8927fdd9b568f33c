# kproxy applies changes to rules as soon as this file is saved. To check a copy
# first: kproxy check --config FILE. The configs folder, /usr/share/kproxy/configs
# in a package, has a file for each common use.
upstream:
  bootstrap: 127.0.0.1:9092

# Where clients bootstrap. To serve other machines, listen on :9192 and set
# routing.advertised_host to the name by which they reach this one.
listen:
  address: 127.0.0.1:9192

# Metrics and status, with no login.
admin:
  address: 127.0.0.1:9190

# A restart refuses new connections for up to this long, if a client uses acks=0.
# Raise it only where a second instance takes them.
shutdown:
  drain: 2s

# With no rules, kproxy changes only what a client or a broker could not read.
# rules:
#   - produce: {codec: zstd}
