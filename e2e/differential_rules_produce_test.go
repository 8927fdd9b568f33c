//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
)

// written is what a write came to.
type written struct {
	code int16
	// stored counts its offsets from the first that the write was given.
	stored []batch.Record
	// span is how many offsets it took.
	span  int64
	flags batch.Flags
}

// write sends a set through conn, and reads back from the broker what that stored.
func write(conn, broker *kafka.Conn, version int16, p *kafka.Partition, transaction *string, set []byte) written {
	req := kafka.ProduceRequest(version, p, set)
	req.TransactionID = transaction
	answer := kafka.Do[*kmsg.ProduceResponse](conn, req).Topics[0].Partitions[0]
	w := written{code: answer.ErrorCode}
	if answer.ErrorCode != 0 || answer.BaseOffset < 0 {
		return w
	}
	for _, b := range broker.Fetch(kafka.FetchRequest(11, p, answer.BaseOffset)) {
		w.span, w.flags = b.LastOffset+1-answer.BaseOffset, b.Flags
		for _, r := range b.Records {
			r.Offset -= answer.BaseOffset
			w.stored = append(w.stored, r)
		}
	}
	return w
}

func (w written) in(format batch.Format) string {
	return fmt.Sprintf("error %d, %d offsets, flags %#x, %v", w.code, w.span, w.flags, format.Keep(w.stored))
}

var produceRules = []rule{
	"", "codec: none", "codec: gzip", "codec: snappy", "codec: lz4", "codec: zstd", "codec: auto", "format: v2", "format: v1", "format: v1, codec: lz4",
}

// A broker checks a batch in one way if it has the topic's codec, and in another if not.
var topicCodecs = []string{"producer", "gzip", "uncompressed"}

func TestNoProduceRuleChangesWhatABrokerAcceptsOrStores(t *testing.T) {
	t.Parallel()
	for name, side := range map[string]struct {
		cluster  func(testing.TB) *kafka.Cluster
		versions []int16
	}{"3.9": {kafka391, []int16{0, 2, 2, 3, 7, 9}}, "4": {oneBroker, []int16{3, 6, 7, 11, 13}}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, rng, start := side.cluster(t), rand.New(rand.NewPCG(rulesSeed, 1)), time.Now().Add(-time.Hour)
			direct := kafka.Dial(t, cluster.Addr())
			proxy, conns := ruledConns(t, cluster.Addr(), "produce", produceRules)
			for _, setting := range topicCodecs {
				twins := cluster.CreateTopic(t, kafka.TopicSpec{Replicas: twoPartitions.Replicas, Settings: map[string]string{"compression.type": setting}})
				for _, odd := range oddities {
					for range 6 {
						version := oneOf(rng, side.versions...)
						format := oneOf(rng, slices.Concat(slices.Repeat([]batch.Format{formatFor(kmsg.Produce, version)}, 9), []batch.Format{batch.V1, batch.V2})...)
						b := batch.New(format, oneOf(rng, batch.None, oneOf(rng, batch.Codecs...)), batch.Random(rng, 2+rng.IntN(4), start))
						set := odd.encode(b)
						want := write(direct, direct, version, twins[0], nil, set)
						for _, r := range produceRules {
							if got := write(conns[r], direct, version, twins[1], nil, set); got.in(r.format()) != want.in(r.format()) {
								t.Errorf("%v %v with %s, in Produce v%d to a topic in %s, under {%s}:\n got %.300s\nwant %.300s",
									format, b.Codec, odd.name, version, setting, r, got.in(r.format()), want.in(r.format()))
							}
						}
					}
				}
			}
			proxy.AwaitAtLeast(t, "kproxy_rewrite_skipped_total reason=irregular", 1)
			proxy.AwaitAtLeast(t, "kproxy_codec_raw_bytes_total op=compress codec=zstd", 1)
		})
	}
}

func TestNoProduceRuleChangesWhatATransactionStores(t *testing.T) {
	t.Parallel()
	cluster, rng, start := oneBroker(t), rand.New(rand.NewPCG(rulesSeed, 2)), time.Now().Add(-time.Hour)
	direct, twins := kafka.Dial(t, cluster.Addr()), cluster.CreateTopic(t, twoPartitions)
	_, conns := ruledConns(t, cluster.Addr(), "produce", produceRules)
	var sent []batch.Batch
	for range oddities {
		sent = append(sent, batch.New(batch.V2, oneOf(rng, batch.None, batch.Gzip), batch.Random(rng, 3, start)))
	}
	outcomes := func(conn *kafka.Conn, p *kafka.Partition) (all []string) {
		p.InTransaction(t, true, func(id string, producer batch.Producer) {
			for i, b := range sent {
				b.Flags, b.Producer = batch.Transactional, producer
				w := write(conn, direct, 9, p, &id, oddities[i].encode(b))
				producer.Sequence += int32(w.span)
				all = append(all, oddities[i].name+": "+w.in(batch.V2))
			}
		})
		return all
	}
	want := outcomes(direct, twins[0])
	for _, r := range produceRules {
		for i, got := range outcomes(conns[r], twins[1]) {
			wantEqual(t, fmt.Sprintf("under {%s}", r), got, want[i])
		}
	}
}

func TestOddMessageSetsAreStoredOnKafka4AsOnKafka39(t *testing.T) {
	t.Parallel()
	rng, start := rand.New(rand.NewPCG(rulesSeed, 3)), time.Now().Add(-time.Hour)
	on39, oracle := kafka.Dial(t, kafka391(t).Addr()), kafka391(t).NewPartition(t)
	on4, p := kafka.Dial(t, oneBroker(t).Addr()), oneBroker(t).NewPartition(t)
	_, conns := ruledConns(t, oneBroker(t).Addr(), "produce", produceRules)
	for _, odd := range oddities {
		for version := range int16(3) {
			for _, codec := range []batch.Codec{batch.None, oneOf(rng, batch.LegacyCodecs[1:]...)} {
				set := odd.encode(batch.New(formatFor(kmsg.Produce, version), codec, batch.Random(rng, 2+rng.IntN(4), start)))
				want := write(on39, on39, version, oracle, nil, set)
				if d, ok := oddityDifferences[odd.name]; ok && want.code == d.on39 {
					want = write(conns[""], on4, version, p, nil, set)
					wantEqual(t, "error for "+odd.name, want.code, d.proxied)
				}
				for _, r := range produceRules {
					if got := write(conns[r], on4, version, p, nil, set); got.in(batch.V2) != want.in(batch.V2) {
						t.Errorf("%v with %s, in Produce v%d under {%s}:\n got %.300s\nwant %.300s", codec, odd.name, version, r, got.in(batch.V2), want.in(batch.V2))
					}
				}
			}
		}
	}
}
