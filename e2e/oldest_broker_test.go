//go:build e2e

package e2e

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// Kafka 0.8 hangs up on ApiVersions, and 0.9 ignores it.
func TestBrokersWithoutApiVersionsAreServed(t *testing.T) {
	t.Parallel()
	for _, release := range []string{"0.8.2.2", "0.9.0.1"} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			broker := kafka.StartOld(t, release)
			proxy := kproxy.Start(t, broker.Addr, "")
			proxy.AwaitLog(t, "routing to a broker")
			conn := kafka.Dial(t, proxy.Broker(1))
			conn.ClientID = new("e2e")
			p, records := &kafka.Partition{Topic: kafka.TopicName("")}, batch.V0.Keep(batch.Sample(10))
			suite.WaitFor(t, func() error { // Asking for a topic creates it.
				kafka.Do[*kmsg.MetadataResponse](conn, kafka.MetadataRequest(0, p.Topic))
				return kerr.ErrorForCode(conn.Produce(0, p, batch.New(batch.V0, batch.Gzip, records).Encode()).ErrorCode)
			})
			wantRecords(t, "fetched", batch.Records(conn.Fetch(kafka.FetchRequest(0, p, 0))), records)
			proxy.AwaitLog(t, "too old to list its API versions")
		})
	}
}
