#!/usr/bin/env bash
# Builds a tarball, a deb and an rpm for each architecture. `make package` runs
# it from the top of the checkout, and the Makefile explains its variables.
set -euo pipefail
umask 022

if [[ ! $VERSION =~ ^[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.]+)?(\+[0-9A-Za-z.]+)?$ ]]; then
	echo "VERSION=$VERSION is not of the form 1.2.3 or 1.2.3-rc1" >&2
	exit 2
fi
read -ra build_flags <<<"$BUILD_FLAGS"
read -ra nfpm <<<"$NFPM"
export CGO_ENABLED=0
recipe=$PWD/deploy/package
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/out"

# stage DIR lays out the tarball, from which nfpm.yaml takes its files too.
stage() {
	mkdir -p "$1"/{completions,configs,deploy/grafana,deploy/prometheus}
	GOOS=linux GOARCH=$ARCH go build "${build_flags[@]}" -ldflags "-s -w -X main.version=$VERSION" -o "$1/kproxy" ./cmd/kproxy
	cp "$PACKAGE_CONFIG" "$1/kproxy.yaml"
	cp cmd/kproxy/completions/* "$1/completions"
	# These keep their places, for the links in the docs.
	cp -R README.md docs "$1"
	cp configs/*.yaml "$1/configs" # and no keys that were tried there
	cp -R deploy/systemd "$1/deploy"
	cp deploy/grafana/kproxy.json "$1/deploy/grafana"
	cp deploy/prometheus/alerts.yaml "$1/deploy/prometheus"
	chmod -R u=rwX,go=rX "$1" # whatever the checkout's umask was
}

for ARCH in $ARCHES; do
	export ARCH
	name=kproxy_${VERSION}_linux_$ARCH
	stage "$work/$name"
	tar -C "$work" --owner=0 --group=0 --numeric-owner -czf "$work/out/$name.tar.gz" "$name"
	cp -R "$recipe/scripts" "$work/$name"
	for format in deb rpm; do
		(cd "$work/$name" && "${nfpm[@]}" package --config "$recipe/nfpm.yaml" --packager $format --target "$work/out" >/dev/null)
	done
done

(cd "$work/out" && sha256sum kproxy* >SHA256SUMS)
mkdir -p "$DIST"
for file in "$work"/out/*; do
	mv "$file" "$DIST"
	echo "$DIST/${file##*/}"
done
