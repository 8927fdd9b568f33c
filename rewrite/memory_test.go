package rewrite_test

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/rewrite"
)

// summingMemory also adds up all that it has handed out.
type summingMemory struct {
	strict strictMemory
	total  atomic.Int64
}

func (m *summingMemory) Alloc(n int) ([]byte, error) {
	m.total.Add(int64(n))
	return m.strict.Alloc(n)
}

func (m *summingMemory) Free(buf []byte) { m.strict.Free(buf) }

func TestALargeBatchTakesLittleMoreThanTwoCopies(t *testing.T) {
	const size = 2 << 20
	large := make([]batchtest.Record, size>>10)
	for i := range large {
		large[i] = batchtest.Record{Offset: int64(i), Value: bytes.Repeat([]byte{byte(i), byte(i >> 8)}, 500)}
	}
	text, tiny := batchtest.Text(0, size/100), make([]batchtest.Record, 84_000)
	for i := range tiny {
		tiny[i].Offset = int64(i)
	}
	for _, tt := range []struct {
		name   string
		from   codec.Codec
		in     []batchtest.Record
		policy rewrite.Policy
		most   float64
	}{
		{"1 kB records to v1 gzip", codec.Gzip, large, rewrite.Policy{Peer: upToV1}, 2.3},
		{"100 B records to v1 gzip", codec.Gzip, text, rewrite.Policy{Peer: upToV1}, 2.8},
		{"empty records to plain v1", codec.None, tiny, rewrite.Policy{Peer: upToV1}, 4.2},
		{"to plain v1", codec.None, large, rewrite.Policy{Peer: upToV1}, 1.1},
		{"to lz4", codec.Snappy, large, rewrite.Policy{Target: to(codec.LZ4)}, 2.1},
		{"to none", codec.Snappy, large, rewrite.Policy{Target: to(codec.None)}, 2.1},
	} {
		mem := &strictMemory{t: t}
		out, err := rewrite.New(rewrite.Limits{}).Fetch(mem, []rewrite.Partition{{Records: batchtest.V2(tt.from, tt.in), Policy: tt.policy}}, noLimit)
		if err != nil || !out.Results[0].Changed {
			t.Fatalf("%s: not rewritten: %v", tt.name, err)
		}
		if n := len(recordsOf(batchtest.Batches(t, out.Results[0].Records()))); n != len(tt.in) {
			t.Errorf("%s: %d of %d records", tt.name, n, len(tt.in))
		}
		peak := float64(mem.peak) / float64(len(batchtest.V2(codec.None, tt.in)))
		if t.Logf("%s: %.2f times the batch", tt.name, peak); peak > tt.most {
			t.Errorf("%s: want at most %.1f", tt.name, tt.most)
		}
	}
}

func TestABombReachesItsLastBufferInFewSteps(t *testing.T) {
	const limit = 64 << 20
	r := rewrite.New(rewrite.Limits{MaxDecompressedBytes: limit})
	member, _ := codec.Gzip.Compress(nil, make([]byte, 1<<20), codec.Options{Level: 1})
	bomb := bytes.Repeat(member, 66)
	// gzip declares the size of its last member only.
	for declared, most := range map[int]float64{1: 1.1, 1 << 20: 1.2, 2 << 20: 1.2, 16 << 20: 1.6, limit + 1: 1} {
		head := batchtest.V2(codec.None, zeros(1), func(b *kmsg.RecordBatch) { b.Attributes |= int16(codec.Gzip) })[:61]
		binary.LittleEndian.PutUint32(bomb[len(bomb)-4:], uint32(declared))
		in := batchtest.Reseal(slices.Concat(head, bomb))
		mem := &summingMemory{strict: strictMemory{t: t}}
		out, err := r.Produce(mem, []rewrite.Partition{{Records: in, Policy: rewrite.Policy{Target: to(codec.LZ4)}}}, noLimit)
		if err != nil {
			t.Fatal(err)
		}
		wantSkipped(t, out.Results[0], out.Tally, rewrite.Oversized)
		total := float64(mem.total.Load()) / limit
		t.Logf("declaring %d: %d buffers, %.2f times the limit in all", declared, mem.strict.calls, total)
		if mem.strict.peak > limit || mem.strict.calls > 6 || total > most {
			t.Errorf("declaring %d: a peak of %d bytes; want the limit, 6 buffers and %.1f in all", declared, mem.strict.peak, most)
		}
	}
}

// tightMemory has some buffers to spare, and notes who else asks for one.
type tightMemory struct {
	strict strictMemory
	caller string
	spare  atomic.Int64
	// tried is closed at the first TryAlloc.
	tried chan struct{}
	once  atomic.Bool
}

func goroutine() string {
	buf := make([]byte, 40)
	return strings.Fields(string(buf[:runtime.Stack(buf, false)]))[1]
}

func (m *tightMemory) Alloc(n int) ([]byte, error) {
	if goroutine() != m.caller {
		m.strict.t.Error("an extra worker was ready to wait for memory")
	}
	<-m.tried
	return m.strict.Alloc(n)
}

func (m *tightMemory) TryAlloc(n int) []byte {
	if !m.once.Swap(true) {
		close(m.tried)
	}
	if m.spare.Add(-1) < 0 {
		return nil
	}
	buf, _ := m.strict.Alloc(n)
	return buf
}

func (m *tightMemory) Free(buf []byte) { m.strict.Free(buf) }

func TestExtraWorkersLeaveWhatTheyHaveNoMemoryFor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(16))
	r := rewrite.New(rewrite.Limits{})
	for _, policy := range []rewrite.Policy{{Target: to(codec.LZ4)}, {Peer: upToV1}, merging(codec.LZ4, rewrite.MergeAll)} {
		parts := slices.Repeat([]rewrite.Partition{{Records: textLog(codec.Snappy, 40, 100), Policy: policy}}, 4)
		want := run(t, r.Fetch, noLimit, parts...)
		for spare := range int64(16) {
			mem := &tightMemory{strict: strictMemory{t: t}, caller: goroutine(), tried: make(chan struct{})}
			mem.spare.Store(spare)
			got, err := r.Fetch(mem, parts, noLimit)
			if err != nil || got.Tally.Shortfall != want.Tally.Shortfall {
				t.Fatalf("%d buffers to spare: %v, %+v", spare, err, got.Tally.Shortfall)
			}
			pieces := 0
			for i, res := range got.Results {
				if pieces += len(res.Pieces); !bytes.Equal(res.Records(), want.Results[i].Records()) {
					t.Fatalf("%d buffers to spare: partition %d differs", spare, i)
				}
			}
			if len(mem.strict.live) != pieces {
				t.Fatalf("%d buffers to spare: %d are held for %d pieces", spare, len(mem.strict.live), pieces)
			}
		}
	}
}
