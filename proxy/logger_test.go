package proxy_test

import (
	"io"
	"log/slog"
	"testing"

	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

func TestABlockedLoggerHoldsUpNeitherTrafficNorShutdown(t *testing.T) {
	t.Parallel()
	broker := brokertest.Start(t, brokertest.Kafka4())
	unread, log := io.Pipe()
	defer unread.Close()
	p, err := proxy.Start(proxy.Options{
		Bootstrap: []string{broker.Addr()}, Listen: "127.0.0.1:0",
		Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	})
	equal(t, "Start", err, nil)
	for range 3 {
		c := brokertest.Dial(t, p.Addr().String())
		c.Do(ping())
		c.Close() // which is logged
	}
	equal(t, "Shutdown", p.Shutdown(t.Context()), nil)
}
