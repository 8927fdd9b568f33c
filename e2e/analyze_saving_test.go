//go:build e2e

package e2e

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/corpus"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// A forecast is what analyze says of a whole topic.
type forecast struct {
	Rule            string
	Notes           []string
	CompressionType string `json:"compression_type"`
	Size            struct {
		DiskBytes int64 `json:"disk_bytes"`
		Estimated bool
	}
	Saving struct {
		DiskBytes int64 `json:"disk_bytes"`
	}
	Load struct {
		BytesPerSecond float64 `json:"bytes_per_second"`
	}
}

func forecastOf(t *testing.T, topic string, args ...string) forecast {
	t.Helper()
	return analyzeJSON[struct{ Topics [1]forecast }](t, 0, append(args, "--topic", topic)...).Topics[0]
}

// diskBytes returns the size of a topic's logs on all brokers.
func diskBytes(t *testing.T, cluster *kafka.Cluster, topic string) (bytes int64) {
	t.Helper()
	for _, b := range cluster.Brokers {
		for _, dir := range kafka.Do[*kmsg.DescribeLogDirsResponse](kafka.Dial(t, b.Addr), &kmsg.DescribeLogDirsRequest{Version: 2}).Dirs {
			for _, listed := range dir.Topics {
				for _, p := range listed.Partitions {
					if listed.Topic == topic {
						bytes += p.Size
					}
				}
			}
		}
	}
	return bytes
}

// eventBatches returns the corpus in batches of n records, which are gap apart from start on.
func eventBatches(t testing.TB, codec batch.Codec, n int, start time.Time, gap time.Duration) (batches []batch.Batch) {
	t.Helper()
	var records []batch.Record
	for i, value := range corpus.Load(t)[0].Values {
		records = append(records, batch.Record{Timestamp: start.Add(time.Duration(i) * gap).UnixMilli(), Value: value})
	}
	for some := range slices.Chunk(records, n) {
		batches = append(batches, batch.New(batch.V2, codec, batch.At(0, some)))
	}
	return batches
}

func wantWithinATenth(t *testing.T, what string, predicted, actual float64) {
	t.Helper()
	t.Logf("%s: predicted %.0f, and is %.0f (%+.1f%%)", what, predicted, actual, 100*(predicted/actual-1))
	if actual <= 0 || math.Abs(predicted/actual-1) > 0.1 {
		t.Errorf("%s is not within 10%% of the prediction", what)
	}
}

func TestAnalyzePredictsTheDiskThatACodecSaves(t *testing.T) {
	t.Parallel()
	for _, codec := range []batch.Codec{batch.None, batch.Snappy} {
		t.Run(codec.String(), func(t *testing.T) {
			t.Parallel()
			cluster := threeBrokers(t)
			partitions := cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{1, 2}, {2, 3}, {3, 1}}})
			topic, batches := partitions[0].Topic, eventBatches(t, codec, 100, time.Now().Add(-time.Hour), time.Millisecond)
			for _, p := range partitions {
				p.AwaitInSync(t)
				p.Append(t, batches...)
			}
			before := diskBytes(t, cluster, topic)

			// The sample is a fraction of the topic, and misses a partition.
			f := forecastOf(t, topic, "--upstream", cluster.Addr().String(), "--sample-mib", "1")
			if !strings.Contains(f.Rule, "produce: {codec: zstd, level: 1}") || f.CompressionType != "producer" {
				t.Fatalf("got %+v, want a codec alone", f)
			}
			wantEqual(t, "the size", f.Size.DiskBytes, before)
			wantEqual(t, "whether it is an estimate", f.Size.Estimated, false)
			wantWithinATenth(t, "bytes per second", f.Load.BytesPerSecond, float64(before)/2/time.Hour.Seconds())

			proxy := kproxy.Start(t, cluster.Addr(), "rules: ["+f.Rule+"]")
			kafka.Do[*kmsg.MetadataResponse](kafka.Dial(t, proxy.Addr), kafka.MetadataRequest(9, topic)) // which opens the brokers' ports
			for _, p := range partitions {
				conn := kafka.Dial(t, proxy.Broker(p.Leader().ID))
				for _, b := range batches {
					conn.MustProduce(9, p, b.Encode())
				}
			}
			after := diskBytes(t, cluster, topic) - before
			wantWithinATenth(t, "the saving", float64(f.Saving.DiskBytes), float64(before-after))
		})
	}
}

func TestAnalyzePredictsTheDiskThatMergingWritesSaves(t *testing.T) {
	t.Parallel()
	const count, perSecond = 2000, 2000
	for setting, codec := range map[string]string{"producer": "zstd, level: 1", "lz4": "lz4", "uncompressed": "none"} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			cluster := oneBroker(t)
			p := cluster.CreateTopic(t, kafka.TopicSpec{Settings: map[string]string{"compression.type": setting}})[0]
			writes := eventBatches(t, batch.None, 1, time.Now().Add(-time.Minute), time.Second/perSecond)
			writes = writes[:min(len(writes), count)]
			p.Append(t, writes...)
			before := diskBytes(t, cluster, p.Topic)

			f := forecastOf(t, p.Topic, "--upstream", cluster.Addr().String())
			if !strings.Contains(f.Rule, "produce: {codec: "+codec+", merge: non_idempotent") || f.CompressionType != setting {
				t.Fatalf("got %+v, want writes merged into %s", f, codec)
			}
			var after int64
			suite.WaitFor(t, func() error {
				proxy, start := kproxy.Start(t, cluster.Addr(), "rules: ["+f.Rule+"]"), diskBytes(t, cluster, p.Topic)
				writeAtPace(t, proxy, p, writes, perSecond)
				after = diskBytes(t, cluster, p.Topic) - start
				return stallSince(t, proxy, 0)
			})
			wantWithinATenth(t, "the saving", float64(f.Saving.DiskBytes), float64(before-after))
		})
	}
}

// writeAtPace spreads the writes over producers that do not wait for their acknowledgements.
func writeAtPace(t *testing.T, proxy *kproxy.Proxy, p *kafka.Partition, writes []batch.Batch, perSecond int) {
	t.Helper()
	var conns [8]*kafka.Conn
	for i := range conns {
		conns[i] = kafka.Dial(t, proxy.Addr)
		kafka.Do[*kmsg.MetadataResponse](conns[i], kafka.MetadataRequest(9, p.Topic)) // so that no write waits for a connection
	}
	paced(len(writes), perSecond, func(i int) { conns[i%len(conns)].Send(kafka.ProduceRequest(9, p, writes[i].Encode())) })
	for i := range writes {
		kafka.MustSucceed(t, "a write", kafka.Receive[*kmsg.ProduceResponse](conns[i%len(conns)]).Topics[0].Partitions[0].ErrorCode)
	}
}

func TestAnalyzeWithMoreOrFewerRights(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.CreateTopic(t, kafka.TopicSpec{Settings: map[string]string{"compression.type": "lz4"}})[0]
	p.Append(t, eventBatches(t, batch.None, 100, time.Now(), time.Millisecond)...)
	cluster.Allow(t, kafka.Guest, kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, p.Topic)
	config := filepath.Join(t.TempDir(), "kproxy.yaml")
	replaceFile(t, config, upstream(fmt.Sprintf("bootstrap: %q, shared_identity: true, sasl: {mechanism: plain, username: %s, password_file: %q}",
		cluster.Broker(1).SASLAddr, kafka.Guest, passwordFile(t, kafka.Password))))

	admin := forecastOf(t, p.Topic, "--upstream", cluster.Addr().String())
	if strings.Contains(admin.Rule, "produce") || admin.Saving.DiskBytes != 0 || !strings.Contains(fmt.Sprint(admin.Notes), "compression.type is lz4") {
		t.Errorf("got %+v, want no produce rule, and the reason", admin)
	}

	guest := forecastOf(t, p.Topic, "--config", config, "--sample-mib", "1")
	if guest.CompressionType != "" || !guest.Size.Estimated || !strings.Contains(fmt.Sprint(guest.Notes), "not known (this client needs DescribeConfigs") {
		t.Errorf("got %+v, want an estimate, and the setting unknown", guest)
	}
	wantWithinATenth(t, "the size", float64(guest.Size.DiskBytes), float64(diskBytes(t, cluster, p.Topic)))
}

func TestAnalyzeEstimatesWhatOldBrokersCannotTell(t *testing.T) {
	t.Parallel()
	onOldBrokers(t, func(t *testing.T, broker *kafka.OldBroker) {
		p := broker.NewPartition(t)
		p.Append(t, batch.Gzip, batch.V1.Keep(batch.Sample(100)))
		f := forecastOf(t, p.Topic(), "--upstream", broker.Addr.String())
		if !f.Size.Estimated || !strings.Contains(fmt.Sprint(f.Notes), "compression.type is not known") {
			t.Errorf("got %+v, want an estimate, and the setting unknown", f)
		}
		wantWithinATenth(t, "the size", float64(f.Size.DiskBytes), float64(batch.Size(p.Stored(t))))
	})
}
