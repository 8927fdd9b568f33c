//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/links"
	"kproxy/e2e/internal/loopback"
)

const droppedLines = "kproxy_log_lines_dropped_total"

func logPipe(t *testing.T) (reader, writer *os.File) {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reader.Close(); writer.Close() })
	return reader, writer
}

func TestAFullLogPipeStopsNeitherTrafficNorShutdown(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	link := netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t))
	toBroker := links.Start(t, map[netip.AddrPort]netip.AddrPort{link: cluster.Addr()})
	_, log := logPipe(t)
	proxy := kproxy.Program{Path: kproxy.Binary(t), Stderr: log}.Start(t, link, recompressBothWays+"log: {level: debug}")
	wantEqual(t, "lines dropped at the start", proxy.Metric(t, droppedLines), 0)

	// At debug every connection is logged. Lines are dropped once the pipe and the queue are both full.
	proxy.WaitFor(t, func() error {
		for range 200 {
			conn, err := net.Dial("tcp", proxy.Addr.String())
			if err != nil {
				return err
			}
			conn.Close()
		}
		if proxy.Metric(t, droppedLines) == 0 {
			return fmt.Errorf("%s is 0", droppedLines)
		}
		return nil
	})

	toBroker.Down(t)
	wantNoService(t, proxy)
	proxy.AwaitAtLeast(t, "kproxy_upstream_errors_total reason=dial", 1)
	toBroker.Set(t)
	awaitService(t, proxy)
	wantRecompressed(t, client.Franz, proxy, cluster.NewPartition(t), client.Config{})
	wantEqual(t, "exit status", proxy.Stop(t, syscall.SIGTERM), 0)
}

func TestALogReaderThatExitsDoesNotKillKproxy(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	reader, log := logPipe(t)
	proxy := kproxy.Program{Path: kproxy.Binary(t), Stderr: log}.Start(t, cluster.Addr(), recompressBothWays)
	reader.Close()
	proxy.Signal(syscall.SIGHUP) // A reload is logged.
	proxy.AwaitAtLeast(t, droppedLines, 1)
	wantRecompressed(t, client.Franz, proxy, cluster.NewPartition(t), client.Config{})
	wantEqual(t, "exit status", proxy.Stop(t, syscall.SIGTERM), 0)
}

func awaitService(t *testing.T, proxy *kproxy.Proxy) {
	t.Helper()
	conn := &kafka.Redialer{Addr: proxy.Addr}
	defer conn.Close()
	proxy.WaitFor(t, func() error {
		_, err := kafka.Try[*kmsg.MetadataResponse](conn, kafka.MetadataRequest(9))
		return err
	})
}
