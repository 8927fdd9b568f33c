# The deb and the rpm. Sources are relative to the folder that build.sh stages.
name: kproxy
version: ${VERSION}
arch: ${ARCH}
platform: linux
section: net
maintainer: ${MAINTAINER}
description: |-
  Kafka proxy that recompresses and converts record batches
  It also keeps old clients working on Kafka 4, and measures each codec.
recommends: [ca-certificates]
overrides:
  rpm:
    depends: [/bin/sh] # for the scripts
rpm:
  buildhost: localhost # or the package would carry its builder's name

contents:
  - {src: kproxy, dst: /usr/bin/kproxy}
  - {dst: /etc/kproxy, type: dir}
  - {src: kproxy.yaml, dst: /etc/kproxy/kproxy.yaml, type: config|noreplace}
  - {src: deploy/systemd/kproxy.service, dst: /usr/lib/systemd/system/kproxy.service}
  - {src: deploy/systemd/kproxy.sysusers, dst: /usr/lib/sysusers.d/kproxy.conf}

  - {src: completions/kproxy.bash, dst: /usr/share/bash-completion/completions/kproxy}
  - {src: completions/kproxy.fish, dst: /usr/share/fish/vendor_completions.d/kproxy.fish}
  - {src: completions/kproxy.zsh, dst: /usr/share/zsh/vendor-completions/_kproxy, packager: deb}
  - {src: completions/kproxy.zsh, dst: /usr/share/zsh/site-functions/_kproxy, packager: rpm}

  # Not under /usr/share/doc, which minimal systems leave out.
  - {dst: /usr/share/kproxy, type: dir}
  - {src: configs, dst: /usr/share/kproxy/configs, type: tree}
  - {src: deploy/grafana, dst: /usr/share/kproxy/grafana, type: tree}
  - {src: deploy/prometheus, dst: /usr/share/kproxy/prometheus, type: tree}

  - {dst: /usr/share/doc/kproxy, type: dir}
  - {src: README.md, dst: /usr/share/doc/kproxy/README.md}
  - {src: docs, dst: /usr/share/doc/kproxy/docs, type: tree}

scripts:
  postinstall: scripts/postinstall
  preremove: scripts/preremove
  postremove: scripts/postremove
