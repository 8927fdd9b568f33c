.PHONY: build test unit e2e

build:
	CGO_ENABLED=0 go build -trimpath ./cmd/kproxy

test: unit e2e

# The race detector needs a C compiler.
unit:
	@if command -v "$$(go env CC)" >/dev/null; then set -x; go test -race ./...; \
	elif [ "$$CI" = true ]; then echo "$$(go env CC) is missing, and CI=true allows no skip"; exit 1; \
	else echo "SKIP race detector: $$(go env CC) is missing"; set -x; go test ./...; fi

# Run from inside its folder, go test shows the lines about skips and downloads.
# The tests mostly wait, so more run at once than there may be cores.
e2e:
	go test -C e2e -tags e2e -parallel 4 -timeout 15m $(E2E_FLAGS)

.NOTPARALLEL:
