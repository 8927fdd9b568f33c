//go:build e2e

package e2e

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/proc"
)

// BenchmarkAnalyze times --all-topics on 500 topics of three partitions. Each holds
// more than its sample, and one in 25 is twenty times as large as the others.
func BenchmarkAnalyze(b *testing.B) {
	const topics, large, partitionBytes = 500, 20, 256 << 10
	kinds := []struct {
		name, setting string
		codec         batch.Codec
		records       int
	}{
		{"clicks", "producer", batch.None, 1},
		{"audit", "lz4", batch.None, 1},
		{"orders", "producer", batch.None, 50},
		{"logs", "producer", batch.Snappy, 50},
		{"metrics", "producer", batch.Zstd, 50},
	}
	cluster := kafka.Start(b, kafka.Options{Version: kafka.Latest, Brokers: 1, FullSpeed: true})
	for _, kind := range kinds {
		var partitions []*kafka.Partition
		for range topics / len(kinds) {
			partitions = append(partitions, cluster.CreateTopic(b, kafka.TopicSpec{
				Prefix: kind.name, Replicas: [][]int32{{1}, {1}, {1}}, Settings: map[string]string{"compression.type": kind.setting},
			})...)
		}
		batches := eventBatches(b, kind.codec, kind.records, time.Now().Add(-time.Minute), 2*time.Millisecond)
		fillAlike(b, cluster, partitions[:3*large/len(kinds)], batches, 20*partitionBytes)
		fillAlike(b, cluster, partitions[3*large/len(kinds):], batches, partitionBytes)
	}

	binary := kproxy.Binary(b)
	for _, flags := range []string{"--all-topics", "--all-topics --json"} {
		b.Run(flags, func(b *testing.B) {
			for b.Loop() {
				cmd := exec.Command(binary, append([]string{"analyze", "--upstream", cluster.Addr().String()}, strings.Fields(flags)...)...)
				if _, err := proc.Output(cmd); err != nil {
					b.Fatal(err)
				}
				b.ReportMetric((cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(), "CPU-s")
			}
		})
	}
}

// fillAlike writes the batches to all the partitions, over and over until each has got so many bytes.
func fillAlike(b *testing.B, cluster *kafka.Cluster, partitions []*kafka.Partition, batches []batch.Batch, bytes int) {
	b.Helper()
	conn := kafka.Dial(b, cluster.Addr())
	for i := 0; bytes > 0; i++ {
		encoded := batches[i%len(batches)].Encode()
		req := kafka.ProduceRequest(9, partitions[0], encoded)
		for _, p := range partitions[1:] {
			req.Topics = append(req.Topics, kafka.ProduceRequest(9, p, encoded).Topics...)
		}
		for _, topic := range kafka.Do[*kmsg.ProduceResponse](conn, req).Topics {
			kafka.MustSucceed(b, "produce to "+topic.Topic, topic.Partitions[0].ErrorCode)
		}
		bytes -= len(encoded)
	}
}
