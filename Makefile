.PHONY: build package test unit e2e bench bench-isolation soak fuzz

VERSION ?= $(shell deploy/package/version.sh)
BUILD_FLAGS ?= -trimpath

build:
	CGO_ENABLED=0 go build $(BUILD_FLAGS) -ldflags '-X main.version=$(VERSION:v%=%)' ./cmd/kproxy

# A tarball, a deb and an rpm for each of ARCHES, into DIST. PACKAGE_CONFIG becomes
# /etc/kproxy/kproxy.yaml, and a deb must name some MAINTAINER.
ARCHES ?= amd64 arm64
DIST ?= dist
PACKAGE_CONFIG ?= deploy/package/kproxy.yaml
MAINTAINER ?= kproxy
NFPM ?= go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
package:
	@VERSION='$(VERSION:v%=%)' BUILD_FLAGS='$(BUILD_FLAGS)' ARCHES='$(ARCHES)' DIST='$(DIST)' \
	PACKAGE_CONFIG='$(PACKAGE_CONFIG)' MAINTAINER="$(MAINTAINER)" NFPM='$(NFPM)' deploy/package/build.sh

# Compiling a tool takes minutes, so it is done before the tests' time limit starts.
# A pipe loses its first command's status, hence the file "failed".
test:
	@go run ./e2e/internal/tools/fetch helm kustomize docker-compose >/dev/null
	@dir=$$(mktemp -d) || exit; trap 'rm -r "$$dir"' EXIT; \
	{ $(MAKE) --no-print-directory unit e2e || touch "$$dir/failed"; } | tee "$$dir/log"; \
	if skips=$$(grep -c '^SKIP ' "$$dir/log"); then \
		grep -q '^SKIP .*micromamba' "$$dir/log" && also=', but for micromamba, which must be on PATH' || also=; \
		echo "$$skips skipped for want of a tool: on Debian 12, '.ci/run install' installs the rest$$also"; \
	else echo '0 skipped for want of a tool'; fi; \
	[ ! -e "$$dir/failed" ]

# The race detector needs a C compiler.
unit:
	@if command -v "$$(go env CC)" >/dev/null; then set -x; CGO_ENABLED=1 go test -race ./...; \
	elif [ "$$CI" = true ]; then echo "$$(go env CC) is missing, and CI=true allows no skip"; exit 1; \
	else echo "SKIP race detector: $$(go env CC) is missing"; set -x; go test ./...; fi
	go test -C deploy/grafana ./...

# Run from inside its folder, go test shows the lines about skips and downloads.
# The tests mostly wait, so more run at once than there may be cores.
e2e:
	go test -C e2e -tags e2e -parallel 4 -timeout 25m $(E2E_FLAGS)
	go test -tags e2e -run '^$$' ./e2e/bench

# kproxy against HAProxy and against Kafka itself; e2e/bench/doc.go lists the settings.
bench:
	@go test -C e2e/bench -tags e2e -run '^$$' -bench BenchmarkRows -benchtime 1x -timeout 0

# A healthy client beside slow ones, peak memory, and how work grows; the same file lists the settings.
bench-isolation:
	@go test -C e2e/bench -tags e2e -run '^$$' -bench BenchmarkIsolation -benchtime 1x -timeout 0

# The fault test at length, with a new seed each time unless KPROXY_FAULT_SEED is set.
SOAK_TIME ?= 10m
soak:
	KPROXY_SOAK=$(SOAK_TIME) go test -C e2e -tags e2e -v -timeout 0 -run '^TestSoak'

# Go fuzzes one target at a time. It writes a finding under the package's
# testdata/fuzz, where it is a seed for every later go test: commit it with the fix.
FUZZ ?= Fuzz
FUZZ_TIME ?= 5m
fuzz:
	@targets=$$(go test -list '^Fuzz' ./...) || { echo "$$targets"; exit 1; }; \
	echo "$$targets" | awk '/^Fuzz/ {t[n++] = $$1} /^ok/ {while (n) print $$2, t[--n]}' | grep -E '$(FUZZ)' | \
	{ status=1; while read -r package target; do \
		echo "== $$package $$target"; status=0; \
		go test "$$package" -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZ_TIME) -fuzzminimizetime 0 $(FUZZ_FLAGS) || exit 1; \
	done; exit $$status; }

.NOTPARALLEL:
