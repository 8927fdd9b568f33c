//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

// Odd but real batches go to one broker both directly and through kproxy, under
// every kind of rule and in every kind of version. No rule may make a difference,
// but for what an old format cannot hold and for the listed exceptions.

const rulesSeed = 13

// A rule is the inside of a produce or fetch section.
type rule string

// format returns the oldest format that records pass through under the rule.
func (r rule) format() batch.Format {
	for _, format := range []batch.Format{batch.V0, batch.V1} {
		if strings.Contains(string(r), "format: "+format.String()) {
			return format
		}
	}
	return batch.V2
}

// ruledConns starts a kproxy, and returns it with a connection under each rule.
func ruledConns(t *testing.T, broker netip.AddrPort, section string, rules []rule) (*kproxy.Proxy, map[rule]*kafka.Conn) {
	t.Helper()
	yaml := []byte("rules:\n")
	for i, r := range rules {
		yaml = fmt.Appendf(yaml, "- {client_ids: [client-%d], %s: {%s}}\n", i, section, r)
	}
	proxy, conns := kproxy.Start(t, broker, string(yaml)), map[rule]*kafka.Conn{}
	for i, r := range rules {
		conns[r] = kafka.Dial(t, proxy.Addr)
		conns[r].ClientID = new(fmt.Sprint("client-", i))
	}
	return proxy, conns
}

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// An oddity changes a batch, or its bytes.
type oddity struct {
	name  string
	batch func(*batch.Batch)
	bytes func([]byte) []byte
	// pack, for gzip, takes the place of the usual stream.
	pack packing
}

func renumber(offsetOf func(i int64) int64) func(*batch.Batch) {
	return func(b *batch.Batch) {
		for i := range b.Records {
			b.Records[i].Offset = offsetOf(int64(i))
		}
	}
}

var oddities = []oddity{
	{name: "nothing odd"},
	{name: "every offset 0", batch: renumber(func(int64) int64 { return 0 })},
	{name: "offsets from 1", batch: renumber(func(i int64) int64 { return i + 1 })},
	{name: "offsets backwards", batch: renumber(func(i int64) int64 { return -i })},
	{name: "gaps", batch: func(b *batch.Batch) { renumber(func(i int64) int64 { return 2 * i })(b); b.LastOffset *= 2 }},
	{name: "a hole at the end", batch: func(b *batch.Batch) { b.LastOffset += 2 }},
	{name: "a last offset of 0", batch: func(b *batch.Batch) { b.LastOffset = 0 }},
	{name: "a last offset too low", batch: func(b *batch.Batch) { b.LastOffset-- }},
	{name: "a base offset", batch: func(b *batch.Batch) {
		b.Records, b.BaseOffset, b.LastOffset = batch.At(50, b.Records), 50, b.LastOffset+50
	}},
	{name: "no records", batch: func(b *batch.Batch) { b.Records = nil }},
	{name: "a control batch", batch: func(b *batch.Batch) { b.Flags |= batch.Control }},
	{name: "an append time", batch: func(b *batch.Batch) { b.Flags |= batch.LogAppendTime }},
	{name: "a wrong largest time", batch: func(b *batch.Batch) { b.MaxTimestamp = 0 }},
	{name: "no time", batch: func(b *batch.Batch) { b.Records[0].Timestamp = batch.NoTimestamp }},
	{name: "a time before 1970", batch: func(b *batch.Batch) { b.Records[0].Timestamp = -5000 }},
	{name: "a producer id with no sequence", batch: func(b *batch.Batch) { b.Producer = batch.Producer{ID: 1 << 40, Sequence: -1} }},
	{name: "zeros after the stream", pack: followedBy(asGzip, zeros(5)...)},
	{name: "zeros after the records", pack: func(raw []byte) []byte { return asGzip(append(raw, zeros(5)...)) }},
	{name: "zeros after the batch", bytes: func(set []byte) []byte { return append(set, zeros(5)...) }},
	{name: "the batch twice", bytes: func(set []byte) []byte { return slices.Concat(set, set) }},
	{name: "damage", bytes: withLastByteFlipped},
}

func (o oddity) encode(b batch.Batch) []byte {
	if b.Records = slices.Clone(b.Records); o.batch != nil {
		o.batch(&b)
	}
	set := append([]byte{}, b.Encode()...) // a broker never answers a null
	if o.pack != nil {
		b.Codec = batch.Gzip
		set = b.EncodeWith(o.pack)
	}
	if o.bytes != nil {
		set = o.bytes(set)
	}
	return set
}
