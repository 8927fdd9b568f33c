package rewrite_test

import (
	"bytes"
	"errors"
	"math"
	"sync"
	"testing"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/rewrite"
)

const noLimit = math.MaxInt32

var (
	rewriter = rewrite.New(rewrite.Limits{MaxDecompressedBytes: 4 << 20, MaxBatchBytes: 1 << 20})

	onlyV0   = rewrite.Peer{MaxFormat: rewrite.V0}
	upToV1   = rewrite.Peer{MaxFormat: rewrite.V1}
	onlyV2   = rewrite.Peer{MinFormat: rewrite.V2}
	onlyGzip = rewrite.Peer{Accept: []codec.Codec{codec.Gzip}}
)

func to(c codec.Codec) rewrite.Target { return rewrite.Target{Recompress: true, Codec: c} }

func format(magic int8) rewrite.Format { return rewrite.V0 + rewrite.Format(magic) }

func encode(magic int8, c codec.Codec, records []batchtest.Record) []byte {
	if magic == 2 {
		return batchtest.V2(c, records)
	}
	return batchtest.Legacy(magic, c, records)
}

// covering gives a v2 batch its first and last offset, whatever records are left in it.
func covering(first, last int64) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) { b.FirstOffset, b.LastOffsetDelta = first, int32(last-first) }
}

type call func(rewrite.Memory, []rewrite.Partition, int) (rewrite.Output, error)

// run makes a call with memory that spoils what is freed, and checks that the
// input is left alone.
func run(t testing.TB, f call, maxBytes int, parts ...rewrite.Partition) rewrite.Output {
	t.Helper()
	var before [][]byte
	for _, p := range parts {
		before = append(before, bytes.Clone(p.Records))
	}
	out, err := f(&strictMemory{t: t}, parts, maxBytes)
	if err != nil {
		t.Fatal(err)
	}
	for i, p := range parts {
		if !bytes.Equal(p.Records, before[i]) {
			t.Fatalf("the input of partition %d was written to", i)
		}
		if res := out.Results[i]; !res.Changed && !bytes.Equal(res.Records(), p.Records) {
			t.Fatalf("partition %d differs, but is not marked as changed", i)
		}
	}
	return out
}

func produce(t testing.TB, records []byte, p rewrite.Policy) (rewrite.Result, rewrite.Tally) {
	t.Helper()
	out := run(t, rewriter.Produce, noLimit, rewrite.Partition{Records: records, Policy: p})
	return out.Results[0], out.Tally
}

func fetch(t testing.TB, records []byte, p rewrite.Policy) (rewrite.Result, rewrite.Tally) {
	t.Helper()
	out := run(t, rewriter.Fetch, noLimit, rewrite.Partition{Records: records, Policy: p})
	return out.Results[0], out.Tally
}

func wantShape(t testing.TB, set []byte, magic int8, c codec.Codec) {
	t.Helper()
	batches := batchtest.Batches(t, set)
	if len(batches) == 0 {
		t.Fatal("no batches")
	}
	for _, b := range batches {
		if b.Magic != magic || b.Codec != c {
			t.Fatalf("got a batch in v%d and %v, want v%d and %v", b.Magic, b.Codec, magic, c)
		}
	}
}

func wantSkipped(t testing.TB, res rewrite.Result, tally rewrite.Tally, reason rewrite.Reason) {
	t.Helper()
	if res.Changed || res.Err != nil || tally.Skipped(reason) != 1 {
		t.Fatalf("changed: %v, error: %v, skipped for %v: %d; want the original, skipped once", res.Changed, res.Err, reason, tally.Skipped(reason))
	}
}

func wantError(t testing.TB, res rewrite.Result, reason rewrite.Reason) {
	t.Helper()
	if res.Err == nil || res.Err.Reason != reason || len(res.Records()) != 0 {
		t.Fatalf("got error %v and %d bytes, want reason %v and none", res.Err, len(res.Records()), reason)
	}
}

var errNoMemory = errors.New("no memory")

// strictMemory hands out exact sizes, and overwrites what comes back.
type strictMemory struct {
	t testing.TB
	// failAt, if not zero, is the number of the first call that fails.
	failAt int

	mu         sync.Mutex
	live       map[*byte]int
	calls      int
	used, peak int
}

func (m *strictMemory) Alloc(n int) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.calls++; m.failAt > 0 && m.calls >= m.failAt {
		return nil, errNoMemory
	}
	buf := make([]byte, 0, max(n, 1))
	if m.live == nil {
		m.live = map[*byte]int{}
	}
	m.live[unsafe.SliceData(buf)] = cap(buf)
	m.used += cap(buf)
	m.peak = max(m.peak, m.used)
	return buf, nil
}

func (m *strictMemory) Free(buf []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, ok := m.live[unsafe.SliceData(buf)]; !ok {
		m.t.Error("freed a buffer that is not live")
	}
	delete(m.live, unsafe.SliceData(buf))
	m.used -= cap(buf)
	clear(buf[:cap(buf)])
}
