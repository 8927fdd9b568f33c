//go:build e2e

package e2e

import (
	"crypto/tls"
	"fmt"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/pki"
	"kproxy/e2e/internal/suite"
)

// startWithTLS starts a kproxy with TLS on both sides, and returns the authority that its clients trust.
func startWithTLS(t *testing.T, cluster *kafka.Cluster) (*kproxy.Proxy, pki.CA) {
	t.Helper()
	ca, own := frontCA(t)
	return kproxy.Start(t, cluster.Broker(1).At(kafka.TLS), recompressBothWays+listenTLS(own, "")+upstream(upstreamTLS(cluster.CA))), ca
}

func TestRecordsAreRewrittenInsideTLS(t *testing.T) {
	t.Parallel()
	forEach(t, tlsClients, func(t *testing.T, c client.Client) {
		cluster := oneBroker(t)
		t.Run("on both sides", func(t *testing.T) {
			proxy, ca := startWithTLS(t, cluster)
			wantRecompressed(t, c, proxy, cluster.NewPartition(t), client.Config{TLS: client.Trusting(ca, nil)})
		})
		t.Run("towards the client", func(t *testing.T) {
			ca, own := frontCA(t)
			proxy := kproxy.Start(t, cluster.Addr(), recompressBothWays+listenTLS(own, ""))
			wantRecompressed(t, c, proxy, cluster.NewPartition(t), client.Config{TLS: client.Trusting(ca, nil)})
		})
		t.Run("towards the broker", func(t *testing.T) {
			proxy := kproxy.Start(t, cluster.Broker(1).At(kafka.TLS), recompressBothWays+upstream(upstreamTLS(cluster.CA)))
			wantRecompressed(t, c, proxy, cluster.NewPartition(t), client.Config{})
		})
	})
}

func TestTLSIsAtLeastVersion12(t *testing.T) {
	t.Parallel()
	proxy, ca := startWithTLS(t, oneBroker(t))
	config := ca.Client(nil)
	config.MinVersion, config.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
	wantErrorAbout(t, "TLS 1.1", kafka.ProbeTLS(proxy.Addr, config), "protocol version")
	config.MaxVersion = tls.VersionTLS12
	wantRawRecompressed(t, kafka.DialTLS(t, proxy.Addr, config), oneBroker(t).NewPartition(t))
}

// wantNoService checks that a new connection gets no reply. It can only have come from a broker.
func wantNoService(t *testing.T, proxy *kproxy.Proxy) {
	t.Helper()
	conn := &kafka.Redialer{Addr: proxy.Addr}
	defer conn.Close()
	_, err := kafka.Try[*kmsg.MetadataResponse](conn, kafka.MetadataRequest(9))
	wantErrorAbout(t, "Metadata", err, kafka.ErrNoReply.Error())
}

func TestBrokersCertificateIsVerified(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proper, misnamed := cluster.Broker(1).At(kafka.TLS), cluster.Broker(1).At(kafka.MisnamedTLS)
	for name, yaml := range map[string]string{"another authority": upstreamTLS(pki.NewCA(t)), "the system's authorities": "tls: {enabled: true}"} {
		t.Run("against "+name, func(t *testing.T) {
			proxy := kproxy.Start(t, proper, upstream(yaml))
			wantNoService(t, proxy)
			proxy.AwaitLog(t, proper.String(), "unknown authority")
		})
	}
	t.Run("against its address", func(t *testing.T) {
		proxy := kproxy.Start(t, misnamed, upstream(upstreamTLS(cluster.CA)))
		wantNoService(t, proxy)
		proxy.AwaitLog(t, misnamed.String(), "certificate for 127.0.0.1")
	})
	t.Run("against server_name", func(t *testing.T) {
		yaml := recompressBothWays + upstream(upstreamTLS(cluster.CA, "server_name: "+kafka.Misname))
		wantRecompressed(t, client.Franz, kproxy.Start(t, misnamed, yaml), cluster.NewPartition(t), client.Config{})

		proxy := kproxy.Start(t, proper, yaml)
		wantNoService(t, proxy)
		proxy.AwaitLog(t, proper.String(), kafka.Misname)
	})
}

// awaitTranscoded is for records that nobody acknowledges.
func awaitTranscoded(t *testing.T, p *kafka.Partition, records []batch.Record) {
	t.Helper()
	conn := kafka.Dial(t, p.Leader().Addr)
	suite.WaitFor(t, func() error {
		if end := listOffsets(conn, kafka.ListOffsetsRequest(5, p, kafka.LatestOffset)).Offset; end < int64(len(records)) {
			return fmt.Errorf("%s has %d records of %d", p.Topic, end, len(records))
		}
		return nil
	})
	wantBatches(t, "stored", p.Stored(t), batch.V2, batch.Zstd, records)
}

// sendUnacknowledged sends each five records in a request of their own.
func sendUnacknowledged(conn *kafka.Conn, p *kafka.Partition, records []batch.Record) {
	for ; len(records) > 0; records = records[5:] {
		req := kafka.ProduceRequest(9, p, batch.New(batch.V2, batch.None, numberedFrom(0, append([]batch.Record{}, records[:5]...))).Encode())
		req.Acks = 0
		conn.Send(req)
	}
}

// TLS 1.3 may send tickets that a peer which only writes never reads. Its close
// then resets the connection, and that discards what is still on the way.
func TestUnacknowledgedRecordsSurviveTheEndOfATLSConnection(t *testing.T) {
	t.Parallel()
	forEach(t, tlsClients, func(t *testing.T, c client.Client) {
		proxy, ca := startWithTLS(t, oneBroker(t))
		p, records := oneBroker(t).NewPartition(t), sampleFor(c, 2000)
		c.Produce(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, NoAcks: true, TLS: client.Trusting(ca, nil)}, records)
		awaitTranscoded(t, p, records)
	})
	t.Run("a client that never reads", func(t *testing.T) {
		t.Parallel()
		proxy, ca := startWithTLS(t, oneBroker(t))
		p, records := oneBroker(t).NewPartition(t), batch.Sample(5000)
		config := ca.Client(nil)
		config.ClientSessionCache = tls.NewLRUClientSessionCache(1) // Go asks for tickets only with one.
		conn := kafka.DialTLS(t, proxy.Addr, config)
		sendUnacknowledged(conn, p, records)
		conn.Close()
		awaitTranscoded(t, p, records)
	})
	t.Run("a drain", func(t *testing.T) {
		t.Parallel()
		proxy, ca := startWithTLS(t, oneBroker(t))
		p, records := oneBroker(t).NewPartition(t), batch.Sample(6000)
		conn := kafka.DialTLS(t, proxy.Addr, ca.Client(nil))
		sendUnacknowledged(conn, p, records[:2000])
		proxy.Signal(syscall.SIGTERM)
		sendUnacknowledged(conn, p, records[2000:4000])
		conn.AwaitClose()
		sendUnacknowledged(conn, p, records[4000:]) // A client notices only when it next reads.
		conn.Close()
		wantEqual(t, "exit status", proxy.Stop(t, syscall.Signal(0)), 0) // Signal 0 only waits.
		awaitTranscoded(t, p, records)
	})
}
