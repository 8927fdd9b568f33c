# docker build --build-arg VERSION=1.2.3 -t kproxy .

# Go cross-compiles, so this stage needs no emulator for another platform.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION
ENV GOFLAGS=-trimpath
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -ldflags "-s -w -X main.version=$VERSION" -o kproxy ./cmd/kproxy

FROM scratch
# The public authorities, for brokers whose certificates need no upstream.tls.ca_file.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/kproxy /kproxy
# A number, since Kubernetes cannot verify runAsNonRoot for a name.
USER 65532:65532
ENTRYPOINT ["/kproxy"]
CMD ["run", "--config", "/etc/kproxy/kproxy.yaml"]
