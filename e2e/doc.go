// Package e2e tests the kproxy binary between real brokers and real clients.
// The tests need the build tag e2e; see docs/testing.md.
package e2e
