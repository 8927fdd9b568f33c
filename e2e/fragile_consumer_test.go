//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// These consumers misread some valid batches. No fetch rule may make such a
// batch out of one that they read well.

var compressingRules = []string{
	"codec: gzip", "codec: snappy", "codec: lz4", "codec: zstd", "codec: auto",
	"codec: gzip, merge: same_producer", "codec: zstd, merge: all",
}

// forEachFetchRule runs a parallel subtest with a kproxy for each rule.
func forEachFetchRule(t *testing.T, cluster *kafka.Cluster, rules []string, test func(*testing.T, *kproxy.Proxy)) {
	t.Helper()
	for _, rule := range rules {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			test(t, kproxy.Start(t, cluster.Addr(), fmt.Sprintf(`rules: [{fetch: {%s}}]`, rule)))
		})
	}
}

// wantConsumed fails at the first wrong record, since a consumer that errs may never reach the last.
func wantConsumed(t *testing.T, what string, c client.Client, config client.Config, want []batch.Record) {
	t.Helper()
	consumer := c.Consumer(t, config)
	defer consumer.Close()
	var got []batch.Record
	for len(got) < len(want) {
		got = append(got, consumer.Read(1)...)
		wantRecords(t, what, got, want[:min(len(got), len(want))])
	}
}

// wantRuleAtWork checks that kproxy has not spared a consumer by rewriting nothing.
func wantRuleAtWork(t *testing.T, proxy *kproxy.Proxy) {
	t.Helper()
	suite.WaitFor(t, func() error {
		for _, codec := range batch.Codecs {
			batches := fmt.Sprintf("kproxy_batches_total direction=fetch codec=%v peer=", codec)
			if proxy.Metric(t, batches+"broker") != proxy.Metric(t, batches+"client") {
				return nil
			}
		}
		return fmt.Errorf("kproxy at %v has rewritten no batch", proxy.Addr)
	})
}

// librdkafka before 1.6 looks for aborted records in uncompressed batches only.
func TestFetchRuleShowsOldLibrdkafkaNoAbortedRecord(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	var committed []batch.Record
	for _, commit := range []bool{false, true, false, false, true} {
		before := len(batch.Records(p.Stored(t)))
		batches := []batch.Batch{batch.New(batch.V2, batch.None, batch.Sample(5)), batch.New(batch.V2, batch.None, batch.Sample(5))}
		if commit {
			p.Commit(t, batches...)
			committed = append(committed, batch.Records(p.Stored(t))[before:]...)
		} else {
			p.Abort(t, batches...)
		}
	}

	config := client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic, ReadCommitted: true}
	wantConsumed(t, "directly", client.Librdkafka150, config, committed)
	forEachFetchRule(t, cluster, append([]string{"merge: all"}, compressingRules...), func(t *testing.T, proxy *kproxy.Proxy) {
		config := config
		config.Bootstrap = proxy.Addr
		wantConsumed(t, "through kproxy", client.Librdkafka150, config, committed)
		wantRuleAtWork(t, proxy)
	})
}

// kafka-go steps over a hole at the end of a reply only if that batch is uncompressed.
func TestFetchRuleLetsKafkaGoPastABatchThatEndsInAHole(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	const limit = 4000
	long := sketch{batch.None, strings.Repeat("r", 20)} // It is over the limit, so the batch before it is a reply's last whole one.
	p := sketchedPartition(t, cluster,
		sketch{batch.None, "rr"}, sketch{batch.None, "rrr.."}, long, sketch{batch.None, "..rr.r"}, long, sketch{batch.None, "r.r."}, long)
	records := batch.Records(p.Stored(t))

	config := client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic, FetchBytes: limit}
	wantConsumed(t, "directly", client.KafkaGo, config, records)
	forEachFetchRule(t, cluster, compressingRules, func(t *testing.T, proxy *kproxy.Proxy) {
		config := config
		config.Bootstrap = proxy.Addr
		wantConsumed(t, "through kproxy", client.KafkaGo, config, records)
		wantRuleAtWork(t, proxy)

		// A reply with room for batches to merge may end at any of them.
		req := kafka.FetchRequest(10, p, 0)
		req.Topics[0].Partitions[0].PartitionMaxBytes = 0
		conn := kafka.Dial(t, proxy.Addr)
		for _, stored := range p.Stored(t) {
			req.Topics[0].Partitions[0].PartitionMaxBytes += int32(len(stored.Bytes))
			for _, b := range conn.Fetch(req) {
				if b.Codec != batch.None {
					wantEqual(t, "last offset of a compressed batch", b.LastOffset, b.Records[len(b.Records)-1].Offset)
				}
			}
		}
	})
}

// kafka-go goes back to offset 1 after a reply of only an empty batch, and needs
// a record in the same reply to get past a compressed hole.
func TestFetchRuleKeepsKafkaGoMovingAfterABatchWithNothingNew(t *testing.T) {
	t.Parallel()
	const limit = 4000
	grows := sketch{batch.Gzip, strings.Repeat("r", 40)} // Under a rule it no longer fits behind another.
	for name, sketches := range map[string][]sketch{
		"a compressed hole": {{batch.Gzip, "rr"}, {batch.Gzip, "rrr.."}, grows},
		"an empty batch":    {{batch.Gzip, "rrr"}, {batch.Gzip, "--"}, grows},
		// It reads the whole records of an uncompressed batch that the broker has cut short.
		"a hole before a cut batch": {{batch.Gzip, "rr"}, {batch.Gzip, "rrr.."}, {batch.None, grows.records}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := oneBroker(t)
			p := sketchedPartition(t, cluster, sketches...)
			records := batch.Records(p.Stored(t))
			wantConsumed(t, "directly", client.KafkaGo, client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic, FetchBytes: limit}, records)
			forEachFetchRule(t, cluster, []string{"codec: none", "codec: snappy", "accept: []", "format: v1"}, func(t *testing.T, proxy *kproxy.Proxy) {
				wantConsumed(t, "through kproxy", client.KafkaGo, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, FetchBytes: limit}, records)
			})
		})
	}
}

// kafka-go takes whatever follows an empty batch for a record of format v2.
func TestFormatRuleLetsKafkaGoPastAnEmptyBatch(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := sketchedPartition(t, cluster, sketch{batch.Gzip, "rrr"}, sketch{batch.Gzip, "--"}, sketch{batch.Gzip, strings.Repeat("r", 20)})
	records := batch.Records(p.Stored(t))
	wantConsumed(t, "directly", client.KafkaGo, client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic}, records)
	for _, format := range []batch.Format{batch.V0, batch.V1} {
		rules := []string{fmt.Sprint("format: ", format), fmt.Sprint("codec: none, format: ", format)}
		forEachFetchRule(t, cluster, rules, func(t *testing.T, proxy *kproxy.Proxy) {
			// Its parser may lose its place without a wrong record to show for it.
			reply := kafka.Dial(t, proxy.Addr).Fetch(kafka.FetchRequest(10, p, 0))
			wantEqual(t, "format of the first batch", reply[0].Format, format)
			for i, b := range reply[1:] {
				if len(reply[i].Records) == 0 && b.Format != batch.V2 {
					t.Fatalf("the %v message at offset %d follows an empty batch", b.Format, b.LastOffset)
				}
			}
			wantConsumed(t, "through kproxy", client.KafkaGo, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic}, format.Keep(records))
		})
	}
}

// pykafka numbers the messages of a v1 wrapper by counting back from the last.
func TestFetchRuleKeepsPykafkasOffsetsOverAGap(t *testing.T) {
	t.Parallel()
	for name, log := range map[string]struct {
		sketches []sketch
		rules    []string
	}{
		"within batches": {
			[]sketch{{batch.None, "...rr..rrr"}, {batch.None, "rr"}, {batch.None, ".r.r.rr."}},
			[]string{"codec: gzip", "codec: snappy", "codec: lz4", "codec: auto", "codec: gzip, merge: all"},
		},
		"between compressed batches": {
			[]sketch{{batch.Gzip, "."}, {batch.Gzip, "rr"}, {batch.Gzip, "rr"}, {batch.Gzip, ".."}, {batch.Gzip, "rr"}, {batch.Gzip, "rr"}},
			[]string{"codec: snappy", "codec: snappy, merge: all", "merge: all"},
		},
	} {
		// Kafka 3.9 makes the v1 messages itself, and for Kafka 4 kproxy does.
		for release, cluster := range map[kafka.Version]func(testing.TB) *kafka.Cluster{kafka.Last3: kafka391, kafka.Latest: oneBroker} {
			t.Run(fmt.Sprint(name, " on ", release), func(t *testing.T) {
				t.Parallel()
				p := sketchedPartition(t, cluster(t), log.sketches...)
				records := batch.Records(p.Stored(t))
				if release == kafka.Last3 {
					wantConsumed(t, "directly", client.PykafkaAs010, client.Config{Bootstrap: cluster(t).Addr(), Topic: p.Topic}, records)
				}
				forEachFetchRule(t, cluster(t), log.rules, func(t *testing.T, proxy *kproxy.Proxy) {
					wantConsumed(t, "through kproxy", client.PykafkaAs010, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic}, records)
					if release == kafka.Latest { // Messages that a broker has converted do not merge.
						wantRuleAtWork(t, proxy)
					}
				})
			})
		}
	}
}

// kafka-rust takes a reply's first wrapper for all of it, and drops what came before.
func TestFetchRulePutsNoPlainMessageBeforeAWrapper(t *testing.T) {
	t.Parallel()
	for release, cluster := range map[kafka.Version]func(testing.TB) *kafka.Cluster{kafka.Last3: kafka391, kafka.Latest: oneBroker} {
		for stored, rules := range map[batch.Codec][]string{
			batch.None: {"codec: gzip", "codec: snappy", "codec: gzip, merge: all"},
			batch.Gzip: {"codec: snappy", "codec: snappy, merge: all"},
		} {
			t.Run(fmt.Sprint(stored, " on ", release), func(t *testing.T) {
				t.Parallel()
				p := sketchedPartition(t, cluster(t),
					sketch{stored, "n"}, sketch{stored, "rrr"}, sketch{stored, "n"}, sketch{stored, ".n.rrr"}, sketch{stored, "rrr."}, sketch{stored, "rrr"})
				records := batch.Records(p.Stored(t))
				forEachFetchRule(t, cluster(t), rules, func(t *testing.T, proxy *kproxy.Proxy) {
					conn := kafka.Dial(t, proxy.Addr)
					for version, format := range map[int16]batch.Format{0: batch.V0, 2: batch.V1} {
						wantRecords(t, "the log", batch.Records(conn.ReadLog(version, p)), format.Keep(records))
						for _, r := range records {
							wantNoPlainMessageBeforeAWrapper(t, conn.Fetch(kafka.FetchRequest(version, p, r.Offset)))
						}
					}
					wantRuleAtWork(t, proxy)
				})
			})
		}
	}
}

func wantNoPlainMessageBeforeAWrapper(t *testing.T, reply []batch.Batch) {
	t.Helper()
	for i := 1; i < len(reply); i++ {
		if plain, next := reply[i-1], reply[i]; plain.Codec == batch.None && next.Codec != batch.None {
			t.Fatalf("the plain %v message at offset %d comes before a %v wrapper", plain.Format, plain.LastOffset, next.Codec)
		}
	}
}

// librdkafka has one limit for a reply, and for what a zstd batch may expand to.
func TestFetchRuleStaysWithinWhatLibrdkafkaAccepts(t *testing.T) {
	t.Parallel()
	const limit = 1_000_000
	// holding returns a gzip batch that expands about sevenfold, to 10 kB for each record.
	holding := func(n int) batch.Batch {
		records := batch.V1.Keep(batch.Sample(n))
		for i := range records {
			records[i].Key, records[i].Value = nil, bytes.Repeat(noise(1250), 8)
		}
		return batch.New(batch.V2, batch.Gzip, records)
	}
	for name, batches := range map[string][]batch.Batch{
		"one batch":                 {holding(1), holding(290), holding(1)},
		"batches that merge":        slices.Repeat([]batch.Batch{holding(1)}, 103),
		"a batch just within reach": {holding(99), holding(99)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := oneBroker(t)
			p := cluster.NewPartition(t)
			p.Append(t, batches...)
			records := batch.Records(p.Stored(t))
			forEach(t, []client.Client{client.Librdkafka150, client.Librdkafka}, func(t *testing.T, c client.Client) {
				wantConsumed(t, "directly", c, client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic, ReplyBytes: limit}, records)
				rules := []string{"codec: none", "codec: zstd", "codec: lz4", "codec: zstd, merge: all", "codec: none, format: v1"}
				forEachFetchRule(t, cluster, rules, func(t *testing.T, proxy *kproxy.Proxy) {
					wantConsumed(t, "through kproxy", c, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, ReplyBytes: limit}, records)
					wantRuleAtWork(t, proxy)
				})
			})
		})
	}
}
