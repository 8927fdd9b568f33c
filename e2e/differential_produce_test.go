//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
)

// messageSet numbers its messages as one of several old producers does.
func (x *play) messageSet(format batch.Format, codec batch.Codec, records []batch.Record) []byte {
	b := batch.New(format, codec, records)
	switch x.rng.IntN(3) {
	case 0: // Java 0.9
		for i := range b.Records {
			b.Records[i].Offset = 0
		}
	case 1: // kafka-python
		b.LastOffset, b.MaxTimestamp = 0, 0
	}
	return b.Encode()
}

// produceToEach sends a message set to each partition of one topic.
func produceToEach(version int16, partitions []*kafka.Partition, sets ...[]byte) *kmsg.ProduceRequest {
	req := kafka.ProduceRequest(version, partitions[0], sets[0])
	for i, set := range sets[1:] {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: partitions[i+1].Index, Records: set})
	}
	return req
}

// noteProduce notes a reply with its partitions sorted: brokers hash them.
func (x *play) noteProduce(what string, req *kmsg.ProduceRequest) {
	x.t.Helper()
	resp := kafka.Do[*kmsg.ProduceResponse](x.conn, req)
	for _, topic := range resp.Topics {
		slices.SortFunc(topic.Partitions, func(a, b kmsg.ProduceResponseTopicPartition) int { return int(a.Partition - b.Partition) })
	}
	x.noteFields(what, resp)
}

var twoPartitions = kafka.TopicSpec{Replicas: [][]int32{{1}, {1}}}

func TestOldProduceAgreesWithKafka39(t *testing.T) {
	t.Parallel()
	wantSameAsKafka39(t, func(_ *testing.T, x *play) {
		for _, setting := range []string{"producer", "uncompressed", "zstd"} {
			partitions := x.topic(kafka.TopicSpec{Replicas: twoPartitions.Replicas, Settings: map[string]string{"compression.type": setting}})
			for version := range int16(3) {
				for _, format := range []batch.Format{batch.V0, batch.V1} { // Any version could carry either.
					for _, codec := range batch.LegacyCodecs {
						req := produceToEach(version, partitions, x.messageSet(format, codec, x.records(1)), x.messageSet(format, codec, x.records(2+x.rng.IntN(200))))
						if req.Acks = int16(x.rng.IntN(3) - 1); req.Acks == 0 {
							x.conn.Send(req)
						} else {
							x.noteProduce(fmt.Sprint(format, " ", codec), req)
						}
					}
				}
			}
			for _, p := range partitions {
				x.conn.MustProduce(0, p, x.messageSet(batch.V0, batch.None, x.records(1))) // Writes with acks=0 are done by now.
				x.noteStored("compression.type "+setting, p)
			}
		}
	})
}

// wrap returns a gzip wrapper around any bytes.
func wrap(format batch.Format, inner []byte) []byte {
	return batch.New(format, batch.Gzip, []batch.Record{{}}).EncodeWith(func([]byte) []byte { return batch.Gzip.Compress(inner) })
}

func withLastByteFlipped(set []byte) []byte {
	set = slices.Clone(set)
	set[len(set)-1] ^= 1
	return set
}

// badSets makes message sets that no broker should store.
func (x *play) badSets(format batch.Format) map[string][]byte {
	records := x.records(3)
	records[2].Value = []byte("the last byte is in a value")
	plain, wrapped := batch.New(format, batch.None, records).Encode(), batch.New(format, batch.Gzip, records).Encode()
	otherMagic := batch.New(batch.V1-format, batch.None, records).Encode()
	withPayload := func(payload []byte) []byte {
		return batch.New(format, batch.Gzip, records).EncodeWith(func([]byte) []byte { return payload })
	}
	return map[string][]byte{
		"bad CRC after good messages": withLastByteFlipped(plain),
		"bad CRC of a wrapper":        withLastByteFlipped(wrapped),
		"bad CRC in a wrapper":        wrap(format, withLastByteFlipped(plain)),
		"nested wrappers":             wrap(format, wrapped),
		"mixed magics":                slices.Concat(plain, otherMagic),
		"other magic in a wrapper":    wrap(format, otherMagic),
		"two wrappers":                slices.Concat(wrapped, wrapped),
		"messages, then a wrapper":    slices.Concat(plain, wrapped),
		"empty wrapper":               wrap(format, nil),
		"null wrapper":                withPayload(nil),
		"wrapper that is not gzip":    withPayload([]byte("this is not gzip at all")),
		"zstd wrapper":                batch.New(format, batch.Zstd, records).Encode(),
		"cut tail":                    plain[:len(plain)-1],
		"cut tail in a wrapper":       wrap(format, plain[:len(plain)-1]),
		"cut wrapper":                 wrapped[:len(wrapped)-1],
		"empty set":                   {},
	}
}

func TestBadMessageSetsAreRefusedWhole(t *testing.T) {
	t.Parallel()
	on39, proxied := playTwice(t, func(t *testing.T, x *play) {
		partitions := x.topic(twoPartitions)
		for version := range int16(3) {
			format := formatFor(kmsg.Produce, version)
			sets := x.badSets(format)
			for _, name := range slices.Sorted(maps.Keys(sets)) {
				before := len(batch.Records(partitions[0].Stored(t)))
				resp := kafka.Do[*kmsg.ProduceResponse](x.conn, produceToEach(version, partitions, sets[name], x.messageSet(format, batch.Gzip, x.records(1))))
				var answers [2]kmsg.ProduceResponseTopicPartition
				for _, answer := range resp.Topics[0].Partitions {
					answers[answer.Partition] = answer
				}
				kafka.MustSucceed(t, "the partition beside "+name, answers[1].ErrorCode)
				x.note("%s: error %d, %d records stored", name, answers[0].ErrorCode, len(batch.Records(partitions[0].Stored(t)))-before)
			}
		}
		wantEqual(t, "records beside the bad sets", len(batch.Records(partitions[1].Stored(t))), len(x.notes))
	})
	for i, got := range proxied {
		name, _, _ := strings.Cut(got, ":")
		want := on39[i]
		if d, ok := badSetDifferences[name]; ok {
			if want = name + ": " + d.proxied; on39[i] != name+": "+d.on39 {
				t.Errorf("Kafka 3.9 gave %q, where the list of differences has %q", on39[i], d.on39)
			}
		}
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestRefusedOldProduceAgreesWithKafka39(t *testing.T) {
	t.Parallel()
	wantSameAsKafka39(t, func(t *testing.T, x *play) {
		x.cluster.NewGroup(t) // The internal topic must exist.
		p := x.topic(kafka.TopicSpec{Settings: map[string]string{
			"max.message.bytes": "2000", "cleanup.policy": "compact", "message.timestamp.before.max.ms": "86400000",
		}})[0]
		for version := range int16(3) {
			set := func(codec batch.Codec, n int, r batch.Record) []byte {
				r.Timestamp += x.start.UnixMilli()
				return x.messageSet(formatFor(kmsg.Produce, version), codec, slices.Repeat([]batch.Record{r}, n))
			}
			try := func(what string, p *kafka.Partition, set []byte) {
				x.noteProduce(what, kafka.ProduceRequest(version, p, set))
			}
			good := batch.Record{Key: []byte("key"), Value: bytes.Repeat([]byte("value"), 20)}

			try("unknown topic", &kafka.Partition{Topic: x.name()}, set(batch.None, 1, good))
			try("unknown partition", &kafka.Partition{Topic: p.Topic, Index: 9}, set(batch.None, 1, good))
			try("internal topic", &kafka.Partition{Topic: "__consumer_offsets"}, set(batch.None, 1, good))
			try("large message", p, set(batch.None, 1, batch.Record{Key: good.Key, Value: make([]byte, 3000)}))
			try("small messages that make a large batch", p, set(batch.None, 50, good))
			try("small only when compressed", p, set(batch.Gzip, 50, good))
			try("empty set", p, []byte{})
			for _, codec := range []batch.Codec{batch.None, batch.Gzip} {
				try("null key on a compacted topic", p, set(codec, 2, batch.Record{Value: good.Value}))
				try("empty key on a compacted topic", p, set(codec, 2, batch.Record{Key: []byte{}, Value: good.Value}))
				try("too old", p, set(codec, 2, batch.Record{Timestamp: -2 * 86400000, Key: good.Key, Value: good.Value}))
			}
			req := kafka.ProduceRequest(version, p, set(batch.None, 1, good))
			req.Acks = 2
			x.noteProduce("acks=2", req)
		}
		x.noteStored("after all that", p)
	})
}

func TestAppendTimeAgreesWithKafka39(t *testing.T) {
	t.Parallel()
	wantSameAsKafka39(t, func(t *testing.T, x *play) {
		p := x.topic(appendTimeTopic)[0]
		for version := range int16(3) {
			for _, codec := range []batch.Codec{batch.None, batch.Snappy} {
				answer := x.conn.Produce(version, p, x.messageSet(formatFor(kmsg.Produce, version), codec, x.records(5)))
				stored := p.Stored(t)
				last := stored[len(stored)-1]
				// The brokers' clocks read differently, so only where their time appears is compared.
				clock := strings.NewReplacer(fmt.Sprint(last.MaxTimestamp), "the append time")
				x.note("reply: %s", clock.Replace(fmt.Sprint(answer.ErrorCode, answer.BaseOffset, answer.LogAppendTime)))
				fetched := x.conn.Fetch(kafka.FetchRequest(3, p, answer.BaseOffset))[0]
				for _, b := range []batch.Batch{last, fetched} {
					x.note("%s", clock.Replace(fmt.Sprint(b.Format, b.Codec, b.Flags, b.MaxTimestamp, b.Records)))
				}
			}
		}
	})
}
