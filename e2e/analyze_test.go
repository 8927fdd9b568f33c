//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
)

// analysis is the part of analyze's JSON that these tests rely on, as a user's script would.
type analysis struct {
	Topics []struct {
		Name, Error string
		Empty       bool
		Sample      struct{ Partitions, Batches, Records, Bytes int }
		CatchingUp  []struct {
			Codec string
			Level int
			Ratio float64
		} `json:"catching_up"`
	}
	Rules string
}

// analyzeJSON runs analyze, which must end with the status, and decodes what it prints.
func analyzeJSON[Report any](t *testing.T, status int, args ...string) (r Report) {
	t.Helper()
	cmd := exec.Command(kproxy.Binary(t), slices.Concat([]string{"analyze"}, args, []string{"--json"})...)
	out, err := proc.Output(cmd)
	if cmd.ProcessState.ExitCode() != status || json.Unmarshal([]byte(out), &r) != nil {
		t.Fatalf("want JSON and exit status %d, got %v:\n%s", status, err, out)
	}
	return r
}

func TestAnalyze(t *testing.T) {
	t.Parallel()
	// A cluster of its own, so that any group or topic in it is analyze's doing, and its defaults may change.
	cluster := kafka.Start(t, kafka.Options{Version: kafka.Latest, Brokers: 1, Settings: map[string]string{"auto.create.topics.enable": "true"}})
	partitions, empty := cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{1}, {1}}}), cluster.NewPartition(t)
	topic, direct := partitions[0].Topic, 0
	for _, p := range partitions {
		var batches []batch.Batch
		for range 500 {
			batches = append(batches, batch.New(batch.V2, batch.None, batch.Sample(1)))
		}
		p.Append(t, batches...)
		direct += batch.Size(p.Stored(t))
	}
	live := analyzeJSON[analysis](t, 1, "--upstream", cluster.Addr().String(), "--topic", "absent", "--topic", empty.Topic, "--topic", topic)
	found := live.Topics[2]

	t.Run("live topics", func(t *testing.T) {
		wantEqual(t, "an unknown topic", live.Topics[0].Error, "there is no such topic")
		wantEqual(t, "an empty topic", live.Topics[1].Error, "the topic is empty")
		wantEqual(t, "whether it is marked so", live.Topics[1].Empty, true)
		wantEqual(t, "the sample", found.Sample, struct{ Partitions, Batches, Records, Bytes int }{2, 1000, 1000, direct})
		all := analyzeJSON[analysis](t, 0, "--upstream", cluster.Addr().String(), "--all-topics")
		wantEqual(t, "topics", len(all.Topics), 2)
		wantEqual(t, "rules", all.Rules, live.Rules)
	})

	t.Run("segment files", func(t *testing.T) {
		logDir := kafka.Do[*kmsg.DescribeLogDirsResponse](kafka.Dial(t, cluster.Addr()), &kmsg.DescribeLogDirsRequest{Version: 2}).Dirs[0].Dir
		segments, err := filepath.Glob(filepath.Join(logDir, topic+"-*", "*.log"))
		if err != nil {
			t.Fatal(err)
		}
		files := analyzeJSON[analysis](t, 0, segments...)
		wantEqual(t, "topics", len(files.Topics), 1)
		wantEqual(t, "the findings", fmt.Sprint(files.Topics[0], files.Rules), fmt.Sprint(found, live.Rules))
	})

	t.Run("the proxy does as predicted", func(t *testing.T) {
		proxy := kproxy.Start(t, cluster.Addr(), `rules: [{fetch: {codec: zstd, level: 1, merge: all}}]`)
		merged := 0
		for _, p := range partitions {
			merged += batch.Size(kafka.Dial(t, proxy.Addr).ReadLog(12, p))
		}
		var predicted float64
		for _, o := range found.CatchingUp {
			if o.Codec == "zstd" && o.Level == 1 {
				predicted = o.Ratio
			}
		}
		if got := float64(direct) / float64(merged); got < 5 || math.Abs(predicted/got-1) > 0.15 {
			t.Errorf("predicted %.2fx, got %.2fx", predicted, got)
		}
	})

	t.Run("nothing is left behind", func(t *testing.T) {
		conn := kafka.Dial(t, cluster.Addr())
		wantEqual(t, "groups", len(kafka.Do[*kmsg.ListGroupsResponse](conn, &kmsg.ListGroupsRequest{Version: 4}).Groups), 0)
		// A commit would have made __consumer_offsets.
		wantEqual(t, "topics", len(kafka.Do[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 9}).Topics), 2)
	})

	t.Run("the brokers' default codec counts as the topic's", func(t *testing.T) {
		req := &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeBroker,
			Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "compression.type", Value: new("gzip")}},
		}}}
		kafka.MustSucceed(t, "set the default", kafka.Do[*kmsg.IncrementalAlterConfigsResponse](kafka.Dial(t, cluster.Addr()), req).Resources[0].ErrorCode)
		suite.WaitFor(t, func() error {
			if got := forecastOf(t, topic, "--upstream", cluster.Addr().String()).CompressionType; got != "gzip" {
				return fmt.Errorf("compression.type is %q, want gzip", got)
			}
			return nil
		})
	})
}

func TestAnalyzePredictsWhatMergedWritesTake(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	const count, perWait = 200, 20
	records, start := batch.Sample(count), time.Now().UnixMilli()
	var single, merged []batch.Batch
	for i := range records {
		records[i].Timestamp = start + int64(i)
		single = append(single, batch.New(batch.V2, batch.None, records[i:i+1]))
	}
	for some := range slices.Chunk(records, perWait) {
		merged = append(merged, batch.New(batch.V2, batch.None, some))
	}
	plain, idempotent := cluster.NewPartition(t), cluster.NewPartition(t)
	plain.Append(t, single...)
	producer := client.Franz.Producer(t, client.Config{Bootstrap: cluster.Addr(), Topic: idempotent.Topic, Idempotent: true})
	for one := range slices.Chunk(records, 1) {
		producer.Send(one)
		producer.Flush()
	}

	type size struct{ Batches, Bytes int }
	type report struct {
		Topics [2]struct {
			Writes []struct {
				Kind    string
				Batches int
			}
			Merged size `json:"merged_writes"`
			Linger size
			Rule   string
		}
		Rules string
	}
	found := analyzeJSON[report](t, 0, "--upstream", cluster.Addr().String(), "--topic", plain.Topic, "--topic", idempotent.Topic)
	wantEqual(t, "the writes", fmt.Sprint(found.Topics[0].Writes, found.Topics[1].Writes), "[{mergeable 200}] [{idempotent 200}]")
	for i, want := range []bool{true, false} {
		rule := found.Topics[i].Rule
		wantEqual(t, "whether to merge, in "+rule, strings.Contains(rule, "merge: non_idempotent, max_wait: 20ms"), want)
	}

	lingered := cluster.NewPartition(t)
	lingered.Append(t, merged...)
	wantEqual(t, "with linger.ms", found.Topics[1].Linger, size{count / perWait, batch.Size(lingered.Stored(t))})

	// Each write waits for the one before, so that the batches do not depend on this machine's pace.
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), found.Rules).Addr)
	for _, b := range merged {
		conn.MustProduce(9, plain, b.Encode())
	}
	stored := plain.Stored(t)[count:]
	wantEqual(t, "under the recommended rules", found.Topics[0].Merged, size{len(stored), batch.Size(stored)})
}
