//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/pki"
	"kproxy/e2e/internal/suite"
)

// What the tests of TLS and SASL share.

// recompressBothWays stores zstd, and serves a codec that old consumers can read.
const recompressBothWays = "rules: [{produce: {codec: zstd}, fetch: {codec: snappy}}]\n"

// tlsClients are two current clients, and one that bare Kafka 4 refuses.
var tlsClients = []client.Client{client.Java, client.Librdkafka, client.KafkaPythonAs010}

// listenTLS is the YAML of a listener. An empty clientCA asks for no certificate.
func listenTLS(own *pki.Cert, clientCA string) string {
	return fmt.Sprintf("listen: {tls: {enabled: true, cert_file: %q, key_file: %q, client_ca_file: %q}}\n", own.File, own.KeyFile, clientCA)
}

// upstreamTLS is the YAML of the key upstream.tls, with more of its keys.
func upstreamTLS(ca pki.CA, more ...string) string {
	return fmt.Sprintf("tls: {enabled: true, ca_file: %q, %s}", ca.File, strings.Join(more, ", "))
}

func keyPair(c *pki.Cert) string {
	return fmt.Sprintf("cert_file: %q, key_file: %q", c.File, c.KeyFile)
}

// upstream is the YAML of that section.
func upstream(keys ...string) string { return "upstream: {" + strings.Join(keys, ", ") + "}\n" }

// frontCA returns an authority that no broker trusts, and kproxy's certificate from it.
func frontCA(t *testing.T) (pki.CA, *pki.Cert) {
	t.Helper()
	ca := pki.NewCA(t)
	return ca, ca.Issue(t, "kproxy", "127.0.0.1")
}

// replaceFile changes a file in one step, as tools that renew secrets do.
func replaceFile(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path+".new", []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		t.Fatal(err)
	}
}

// sampleFor returns records that the client can produce.
func sampleFor(c client.Client, n int) []batch.Record {
	switch c.Name {
	case client.KafkaPythonAs010.Name, client.KafkaPython2As010.Name, client.Sarama123As010.Name, client.Sarama138As010.Name:
		return batch.V1.Keep(batch.Sample(n))
	case client.Java09.Name:
		return batch.V0.Keep(batch.Sample(n))
	default:
		return batch.Sample(n)
	}
}

// wantRecompressed has a client write and read an empty partition through a kproxy with recompressBothWays.
func wantRecompressed(t *testing.T, c client.Client, proxy *kproxy.Proxy, p *kafka.Partition, config client.Config) {
	t.Helper()
	const rewritten = "kproxy_batches_total direction=fetch peer=client codec=snappy"
	config.Bootstrap, config.Topic, config.Partition, config.Codec = proxy.Addr, p.Topic, p.Index, batch.Gzip
	records, before := sampleFor(c, 50), proxy.Metric(t, rewritten)
	c.Produce(t, config, records)
	wantBatches(t, "stored", p.Stored(t), batch.V2, batch.Zstd, records)
	wantRecords(t, "consumed", c.Consume(t, config, len(records)), records)
	proxy.AwaitAtLeast(t, rewritten, int(before)+1)
}

// wantRawRecompressed is wantRecompressed on one connection, for a partition that may hold records already.
func wantRawRecompressed(t *testing.T, conn *kafka.Conn, p *kafka.Partition) {
	t.Helper()
	records := batch.Sample(5)
	offset := conn.MustProduce(9, p, batch.New(batch.V2, batch.Gzip, records).Encode())
	records = numberedFrom(offset, records)
	wantBatches(t, "fetched", conn.Fetch(kafka.FetchRequest(11, p, offset)), batch.V2, batch.Snappy, records)
	stored := p.Stored(t)
	wantBatches(t, "stored", stored[len(stored)-1:], batch.V2, batch.Zstd, records)
}

func numberedFrom(offset int64, records []batch.Record) []batch.Record {
	for i := range records {
		records[i].Offset = offset + int64(i)
	}
	return records
}

// droppedConnections counts those that did not end by their client's wish.
func droppedConnections(t *testing.T, proxy *kproxy.Proxy) float64 {
	t.Helper()
	for { // Two scrapes must see the same moment.
		const all, own = "kproxy_connections_closed_total", "kproxy_connections_closed_total reason=client"
		before, total := proxy.Metric(t, own), proxy.Metric(t, all)
		if proxy.Metric(t, own) == before {
			return total - before
		}
	}
}

// steadyLoad is a producer and a consumer that keep one partition busy in the background.
type steadyLoad struct {
	p    *kafka.Partition
	stop func()

	mu        sync.Mutex
	sent, got []batch.Record
	err       error
}

func startSteadyLoad(t *testing.T, c client.Client, p *kafka.Partition, config client.Config) *steadyLoad {
	t.Helper()
	config.Topic, config.Partition, config.Codec = p.Topic, p.Index, batch.Gzip
	producer, consumer := c.Producer(t, config), c.Consumer(t, config)
	stopping, stopped := make(chan struct{}), make(chan struct{})
	l := &steadyLoad{p: p, stop: sync.OnceFunc(func() { close(stopping); <-stopped })}
	t.Cleanup(l.stop)
	go func() {
		defer close(stopped)
		for pace := time.Tick(30 * time.Millisecond); l.step(producer, consumer, sampleFor(c, 5)); {
			select {
			case <-stopping:
				return
			case <-pace:
			}
		}
	}()
	l.awaitProgress(t)
	return l
}

func (l *steadyLoad) step(producer client.Producer, consumer client.Consumer, records []batch.Record) bool {
	var got []batch.Record
	err := producer.TryWrite(records)
	if err == nil {
		got, err = consumer.TryPoll()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sent, l.got, l.err = append(l.sent, numberedFrom(int64(len(l.sent)), records)...), append(l.got, got...), err
	return err == nil
}

func (l *steadyLoad) state(t *testing.T) (sent, got []batch.Record) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		t.Fatalf("the load on %s failed: %v", l.p.Topic, l.err)
	}
	return slices.Clone(l.sent), slices.Clone(l.got)
}

// awaitProgress waits until a record that has yet to be sent has been consumed.
func (l *steadyLoad) awaitProgress(t *testing.T) {
	t.Helper()
	sent, _ := l.state(t)
	want := len(sent) + 6 // Five may be on their way.
	suite.WaitFor(t, func() error {
		if _, got := l.state(t); len(got) < want {
			return fmt.Errorf("the consumer of %s has %d records of %d", l.p.Topic, len(got), want)
		}
		return nil
	})
}

// finish checks that the load still moves, and that every record was stored as zstd and consumed once.
func (l *steadyLoad) finish(t *testing.T) {
	t.Helper()
	l.awaitProgress(t)
	l.stop()
	sent, got := l.state(t)
	wantBatches(t, "stored", l.p.Stored(t), batch.V2, batch.Zstd, sent)
	wantRecords(t, "consumed", got, sent[:min(len(sent), len(got))])
}
