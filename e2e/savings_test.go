//go:build e2e

package e2e

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

var shownSaving = regexp.MustCompile(`(?s)id="produced".*?<b[^>]*>(?:(\d+)%|–)</b>`)

// reportedSaving is the share on the status page, and 0 if that has none.
func reportedSaving(t *testing.T, proxy *kproxy.Proxy) float64 {
	t.Helper()
	page, err := proxy.Get("/")
	if err != nil {
		t.Fatal(err)
	}
	percent, _ := strconv.ParseFloat(shownSaving.FindStringSubmatch(page)[1], 64)
	return percent / 100
}

func logSize(t *testing.T, p *kafka.Partition) float64 {
	t.Helper()
	conn := kafka.Dial(t, p.Leader().Addr)
	defer conn.Close()
	return float64(describeLogDir(conn, 4, p).Topics[0].Partitions[0].Size)
}

func TestTheReportedSavingIsTheChangeInTheLog(t *testing.T) {
	t.Parallel()
	const zstd, writes = "rules: [{produce: {codec: zstd}}]", 40
	large, small := batch.New(batch.V2, batch.None, batch.Sample(200)), batch.New(batch.V2, batch.None, batch.Sample(2))
	tooLarge := batch.New(batch.V2, batch.None, batch.Sample(5000))
	limit := map[string]string{"max.message.bytes": fmt.Sprint(len(small.Encode()))}
	for name, c := range map[string]struct {
		rules    string
		settings map[string]string
		// batches are sent in turns.
		batches           []batch.Batch
		saves, overridden bool
		refused           int
	}{
		"recompression":    {rules: zstd, batches: []batch.Batch{large}, saves: true},
		"merged writes":    {rules: mergingWrites, batches: []batch.Batch{small}, saves: true},
		"overriding topic": {rules: zstd, settings: map[string]string{"compression.type": "lz4"}, batches: []batch.Batch{large}, overridden: true},
		"all refused":      {rules: zstd, settings: limit, batches: []batch.Batch{tooLarge}, refused: writes},
		"half refused":     {rules: zstd, settings: limit, batches: []batch.Batch{tooLarge, small}, refused: writes / 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := oneBroker(t)
			proxy := kproxy.Start(t, cluster.Addr(), c.rules)
			write := func(conn *kafka.Conn) (p *kafka.Partition, accepted int) {
				p = cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{1}}, Settings: c.settings})[0]
				for i := range writes {
					conn.Send(kafka.ProduceRequest(9, p, c.batches[i%len(c.batches)].Encode()))
				}
				for i := range writes {
					if kafka.Receive[*kmsg.ProduceResponse](conn).Topics[0].Partitions[0].ErrorCode == 0 {
						accepted += len(c.batches[i%len(c.batches)].Encode())
					}
				}
				return p, accepted
			}
			direct, want := write(kafka.Dial(t, cluster.Addr()))
			proxied, accepted := write(kafka.Dial(t, proxy.Addr))
			wantEqual(t, "accepted bytes", accepted, want)
			proxy.AwaitMetric(t, "kproxy_accepted_bytes_total peer=client", accepted)
			proxy.AwaitMetric(t, "kproxy_broker_errors_total api=Produce error=MESSAGE_TOO_LARGE", c.refused)

			before, after := logSize(t, direct), logSize(t, proxied)
			change, reported := (before-after)/max(before, 1), reportedSaving(t, proxy)
			t.Logf("the log is %.1f%% smaller, and kproxy reports %.0f%%", 100*change, 100*reported)
			if math.Abs(change-reported) > 0.03 || c.saves && change < 0.5 {
				t.Fail()
			}
			if c.overridden {
				proxy.AwaitMetric(t, "kproxy_topic_codec_overridden topic="+proxied.Topic, 1)
				proxy.AwaitLog(t, "the broker undoes the produce rule", proxied.Topic, "lz4")
				wantOnPage(t, proxy, proxied.Topic+" (lz4)")
			}
		})
	}
}

func wantOnPage(t *testing.T, proxy *kproxy.Proxy, text string) {
	t.Helper()
	if page, err := proxy.Get("/"); !strings.Contains(page, text) {
		t.Errorf("the status page lacks %q; error %v", text, err)
	}
}

func TestKproxySaysWhenItMayNotReadATopicsCodec(t *testing.T) {
	t.Parallel()
	const zstd = "rules: [{produce: {codec: zstd}}]\n"
	cluster := oneBroker(t)
	p, other := cluster.NewPartition(t), cluster.NewPartition(t)
	cluster.Allow(t, "alice", kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTopic, p.Topic)
	cluster.Allow(t, "bob", kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTopic, other.Topic)
	cluster.AwaitMetadata(t)
	write := batch.New(batch.V2, batch.None, batch.Sample(100)).Encode()
	wantUnknown := func(proxy *kproxy.Proxy, cause string) {
		proxy.AwaitLog(t, "does not know", p.Topic, cause)
		proxy.AwaitMetric(t, "kproxy_topic_codec_info compression_type=unknown topic="+p.Topic, 1)
		wantOnPage(t, proxy, "cannot read the compression.type of "+p.Topic)
	}

	mapping := startMapping(t, cluster, zstd)
	alice := mapping.dialAs(t, "alice", mapping.Addr)
	alice.MustProduce(9, p, write)
	wantUnknown(mapping.Proxy, "TOPIC_AUTHORIZATION_FAILED")
	wantEqual(t, "error of a write that is not hers", alice.Produce(9, other, write).ErrorCode, kerr.TopicAuthorizationFailed.Code)
	mapping.AwaitMetric(t, "kproxy_broker_errors_total api=Produce error=TOPIC_AUTHORIZATION_FAILED", 1)
	mapping.AwaitMetric(t, "kproxy_accepted_bytes_total peer=client", len(write))

	passing := kproxy.Start(t, cluster.Broker(1).At(kafka.BriefSASL), zstd)
	conn := kafka.Dial(t, passing.Addr)
	conn.Login(1, kafka.Admin)
	conn.MustProduce(9, p, write)
	wantUnknown(passing, "its own login")
}

func TestAnIdleConsumerWaitsAsLongAsItAsks(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	proxy := kproxy.Start(t, cluster.Addr(), `rules: [{fetch: {codec: zstd, merge: all, min_bytes: 64KiB, max_wait: 10ms}}]`)
	conn, req := kafka.Dial(t, proxy.Addr), kafka.FetchRequest(12, p, 0)
	req.MinBytes, req.MaxWaitMillis = 1, 500
	conn.Fetch(req)
	start := time.Now()
	if conn.Fetch(req); time.Since(start) < 400*time.Millisecond {
		t.Errorf("a poll of 500 ms ended after %v", time.Since(start))
	}

	// Were this one to gather, the connection would time out first.
	req.MaxWaitMillis = int32(2 * suite.Patience.Milliseconds())
	conn.Send(req)
	proxy.AwaitMetric(t, "kproxy_requests_total api=Fetch", 3)
	p.Append(t, batch.New(batch.V2, batch.None, batch.Sample(1)))
	wantEqual(t, "batches", len(kafka.Batches(t, kafka.Receive[*kmsg.FetchResponse](conn).Topics[0].Partitions[0])), 1)
}
