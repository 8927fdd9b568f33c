package crowd

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
)

// Data is one batch. A log repeats it, so an offset says what its record must hold.
type Data struct {
	values  [][]byte
	encoded []byte
}

// Text returns a batch whose values add up to size, and compress about as logs do.
func Text(size int, codec batch.Codec) Data {
	const recordSize = 1000
	rng := rand.New(rand.NewPCG(1, 1))
	var text []byte
	for len(text) < size {
		text = fmt.Appendf(text, `{"sensor":%d,"state":"fine","reading":%d}`, rng.IntN(1000), rng.IntN(100_000))
	}
	return newData(slices.Collect(slices.Chunk(text[:size/recordSize*recordSize], recordSize)), codec)
}

// Noise returns a batch of one record that no codec shrinks.
func Noise(size int) Data {
	value := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value) // It cannot fail.
	return newData([][]byte{value}, batch.None)
}

func newData(values [][]byte, codec batch.Codec) Data {
	records, now := make([]batch.Record, len(values)), time.Now().UnixMilli()
	for i, value := range values {
		records[i] = batch.Record{Timestamp: now, Value: value}
	}
	return Data{values, batch.New(batch.V2, codec, records).Encode()}
}

// Encoded returns the batch as a producer sends it.
func (d Data) Encoded() []byte { return d.encoded }

// size is that of the values in a number of records.
func (d Data) size(records int64) int64 { return records * int64(len(d.values[0])) }

func (d Data) batchSize() int64 { return d.size(int64(len(d.values))) }

// Log is a partition that holds nothing but copies of one batch.
type Log struct {
	*kafka.Partition
	Data
	// StoredBytes is what Fill wrote, as compressed.
	StoredBytes int

	end int64
}

// NewLog creates an empty log on node 1, which takes batches of any size.
func NewLog(t testing.TB, cluster *kafka.Cluster, data Data) *Log {
	t.Helper()
	p := cluster.CreateTopic(t, kafka.TopicSpec{Settings: map[string]string{"max.message.bytes": "100000000"}})[0]
	return &Log{Partition: p, Data: data}
}

// Fill writes straight to the broker until the values add up to size.
func (l *Log) Fill(t testing.TB, size int) *Log {
	t.Helper()
	batches := (size-1)/int(l.batchSize()) + 1
	Producers{Count: 1, Writes: batches, InFlight: 5}.Start(t, l.direct(), l).Wait(t)
	l.end += int64(batches * len(l.values))
	l.StoredBytes += batches * len(l.encoded)
	return l
}

// Size is that of the values that Fill wrote.
func (l *Log) Size() int { return int(l.size(l.end)) }

func (l *Log) direct() Route { return Route{Addr: l.Leader().Addr} }

// Written returns the size of the values that the broker holds.
func (l *Log) Written(t testing.TB) int64 {
	t.Helper()
	return l.size(l.highWatermark(t))
}

func (l *Log) highWatermark(t testing.TB) int64 {
	t.Helper()
	conn := kafka.Dial(t, l.Leader().Addr)
	defer conn.Close()
	return kafka.Do[*kmsg.ListOffsetsResponse](conn, kafka.ListOffsetsRequest(5, l.Partition, kafka.LatestOffset)).Topics[0].Partitions[0].Offset
}

// WantStored reads the log straight from the broker. It must be intact, and hold all that was acknowledged.
func (l *Log) WantStored(t testing.TB, acknowledged int64) {
	t.Helper()
	if l.end = l.highWatermark(t); int64(l.Size()) < acknowledged {
		t.Fatalf("%d bytes were acknowledged, and %d stored", acknowledged, l.Size())
	}
	if l.end > 0 {
		Consumers{Count: 1, Version: NewFetch, FetchBytes: 8 << 20, Bytes: l.Size()}.Start(t, l.direct(), l).Wait(t)
	}
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// check verifies the checksum of a batch or message, and that it goes on from
// offset at. It returns the next offset.
func (d Data) check(entry []byte, at int64) (int64, error) {
	const magicAt, lastDeltaAt, codecMask = 16, 23, 7
	if len(entry) < lastDeltaAt+4 {
		return 0, fmt.Errorf("a batch of %d bytes at offset %d", len(entry), at)
	}
	first := int64(be.Uint64(entry))
	last := first
	var sound bool
	if batch.Format(entry[magicAt]) == batch.V2 {
		last += int64(be.Uint32(entry[lastDeltaAt:]))
		sound = be.Uint32(entry[magicAt+1:]) == crc32.Checksum(entry[magicAt+5:], castagnoli)
	} else {
		sound = be.Uint32(entry[magicAt-4:]) == crc32.ChecksumIEEE(entry[magicAt:])
		if entry[magicAt+1]&codecMask != 0 {
			first = at // A wrapper shows only its last offset.
		}
	}
	if !sound {
		return 0, fmt.Errorf("wrong CRC at offset %d", at)
	}
	if first != at || last < at {
		return 0, fmt.Errorf("got offsets %d to %d, want %d next", first, last, at)
	}
	return last + 1, nil
}

// compare decodes a batch or message, and compares its records with those written.
func (d Data) compare(entry []byte, at int64) error {
	batches, err := batch.Parse(entry)
	if err != nil {
		return err
	}
	for _, r := range batch.Records(batches) {
		if r.Offset != at || !bytes.Equal(r.Value, d.values[at%int64(len(d.values))]) {
			return fmt.Errorf("record %d is not %v", at, r)
		}
		at++
	}
	return nil
}
