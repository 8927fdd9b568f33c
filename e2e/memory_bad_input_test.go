//go:build e2e

package e2e

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/crowd"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

const impatient = "limits: {memory: 64MiB, stall_timeout: 500ms}\n"

func TestBadInputIsClosedWithItsLikelyCauseLogged(t *testing.T) {
	t.Parallel()
	proxy := kproxy.Start(t, oneBroker(t).Addr(), impatient)
	healthy := healthyClient(t, proxy)
	// Produce v3 with no client id or transactional id, and then 2^31-1 topics.
	absurdCount := []byte("\x00\x00\x00\x16" + "\x00\x00\x00\x03\x00\x00\x00\x01\xff\xff" + "\xff\xff\x00\x01\x00\x00\x00\x00\x7f\xff\xff\xff")

	for _, c := range []struct {
		input []byte
		cause string
	}{
		{tlsHello(t), "speaks TLS"},
		{[]byte("GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"), "speaks HTTP"},
		{[]byte("\xff\xff\xff\xfe and more"), "size -2"},
		{binary.BigEndian.AppendUint32(nil, 200<<20), "limits.max_frame_bytes"},
		{absurdCount, "Produce"},
	} {
		conn := sendBytes(t, proxy, c.input)
		if err := awaitHangUp(conn); err != nil {
			t.Fatalf("after %.20q: %v", c.input, err)
		}
		proxy.AwaitLog(t, conn.LocalAddr().String(), "bad_request", c.cause)
		healthy()
	}
	wantPeakRSS(t, proxy, 64<<20)
}

func TestFramesThatStopHalfwayAreClosedWithinTheBudget(t *testing.T) {
	t.Parallel()
	// Only under a rule are they held.
	onAnyCores(t, impatient+produceAsLZ4, stopFramesHalfway)
}

func stopFramesHalfway(t *testing.T, proxy *kproxy.Proxy) {
	const frames = 500
	p := oneBroker(t).NewPartition(t)
	healthy := healthyClient(t, proxy)
	frame := new(kmsg.RequestFormatter).AppendRequest(nil, kafka.ProduceRequest(9, p, make([]byte, megabyte)), 1)

	closed := make(chan error, frames)
	for range frames {
		conn := sendBytes(t, proxy, frame[:len(frame)/2])
		go func() { closed <- awaitHangUp(conn) }()
	}
	for healthy(); len(closed) < frames; {
		healthy()
	}
	for range frames {
		if err := <-closed; err != nil {
			t.Fatal(err)
		}
	}
	proxy.AwaitAtLeast(t, "kproxy_connections_closed_total reason=stalled", frames)
	proxy.AwaitLog(t, "stalled", "half sent")
	wantBudgetReached(t, proxy)
	wantPeakRSS(t, proxy, min(rssCeiling, crowd.RSSBound(t, proxy)))
}

func TestReadersThatStopAreClosedOnceOthersNeedTheirMemory(t *testing.T) {
	t.Parallel()
	b := newBacklog(t, 4, 4*megabyte)
	log := crowd.NewLog(t, oneBroker(t), crowd.Text(largestBatch, batch.Zstd)).Fill(t, largestBatch)
	fetch := kafka.FetchRequest(11, log.Partition, 0)
	onAnyCores(t, impatient+expanding, func(t *testing.T, proxy *kproxy.Proxy) {
		// A first batch is delivered whole, however low the limit of its connection.
		// The kernel's buffers would take a small reply off kproxy's hands, or a single one of these.
		for range 20 {
			conn := kafka.Dial(t, proxy.Addr)
			for range 4 {
				conn.Send(fetch)
			}
		}
		proxy.AwaitLog(t, "stalled", "reply unread")
		b.catchUp(t, proxy, 1)
		wantPromisedRSS(t, proxy)
	})
}

// healthyClient returns a function that passes records through kproxy and back, in frames too large to be exempt from the budget.
func healthyClient(t *testing.T, proxy *kproxy.Proxy) (roundTrip func()) {
	t.Helper()
	config := client.Config{Bootstrap: proxy.Addr, Topic: oneBroker(t).NewPartition(t).Topic, Idempotent: true}
	producer, consumer := client.Franz.Producer(t, config), client.Franz.Consumer(t, config)
	var offset int64
	roundTrip = func() {
		t.Helper()
		records := batch.At(offset, batch.Sample(200))
		offset += int64(len(records))
		producer.Send(records)
		producer.Flush()
		wantRecords(t, "the healthy client's", consumer.Read(len(records)), records)
	}
	roundTrip()
	return roundTrip
}

// sendBytes writes in the background, since kproxy may read only some or none.
func sendBytes(t *testing.T, proxy *kproxy.Proxy, input []byte) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", proxy.Addr.String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	go func() { _, _ = conn.Write(input) }()
	return conn
}

func awaitHangUp(conn net.Conn) error {
	if err := conn.SetReadDeadline(time.Now().Add(suite.Patience)); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("kproxy kept the connection: %w", err)
	}
	return nil
}

// tlsHello returns the first bytes that a TLS client sends.
func tlsHello(t *testing.T) []byte {
	t.Helper()
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, &tls.Config{ServerName: "localhost"}).Handshake() }()
	hello := make([]byte, 16<<10)
	n, err := far.Read(hello)
	if err != nil {
		t.Fatal(err)
	}
	return hello[:n]
}
