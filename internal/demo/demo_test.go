package demo

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
)

// oneRound is over before the first round is.
const oneRound = time.Nanosecond

func TestRunReportsRealFigures(t *testing.T) {
	var text string
	figures := func(row string) (in, out, last float64) {
		t.Helper()
		m := regexp.MustCompile(`(?m)^  ` + row + ` +(\d+) +(\d+) +([\d.]+)`).FindStringSubmatch(text)
		if m == nil {
			t.Fatalf("no row %q in:\n%s", row, text)
		}
		return number(t, m[1]), number(t, m[2]), number(t, m[3])
	}
	// A stall of the machine stops the merging of writes for longer than a round lasts.
	const mergedWrites = "codec: zstd merge: non_idempotent max_wait: 20ms"
	for range 5 {
		var out strings.Builder
		if err := Run(t.Context(), &out, oneRound); err != nil {
			t.Fatal(err)
		}
		text = strings.ReplaceAll(out.String(), ",", "")
		if _, _, saved := figures(mergedWrites); saved >= 50 {
			break
		}
	}
	for _, c := range []string{"gzip", "snappy", "lz4", "zstd"} {
		if in, out, saved := figures("v2 none +v2 " + c); in < 250*recordsPerRound || out == 0 || out > in/2 || saved < 50 {
			t.Errorf("none to %s: %v bytes in, %v out, %v%% saved", c, in, out, saved)
		}
		if in, out, _ := figures(c + " +compress"); out == 0 || out >= in {
			t.Errorf("%s compressed %v bytes to %v", c, in, out)
		}
		if in, out, _ := figures(c + " +decompress"); in == 0 || out <= in {
			t.Errorf("%s decompressed %v bytes to %v", c, in, out)
		}
	}
	if _, _, milliseconds := figures("gzip +compress"); milliseconds == 0 {
		t.Error("gzip took no CPU")
	}
	if in, out, _ := figures("v2 zstd +v2 zstd"); in != out {
		t.Errorf("zstd went from %v bytes to %v, but should be left alone", in, out)
	}
	// Without its comma, as the numbers are.
	if in, _, saved := figures("codec: zstd merge: none"); in < 300*recordsPerRound || saved > 25 {
		t.Errorf("one record a batch: %v bytes in, %v%% saved without merging", in, saved)
	}
	if in, _, saved := figures("codec: zstd merge: all"); in < 300*recordsPerRound || saved < 80 {
		t.Errorf("one record a batch: %v bytes in, %v%% saved by merging", in, saved)
	}
	if in, _, saved := figures("codec: zstd"); in < 300*recordsPerRound || saved > 25 {
		t.Errorf("one record a request: %v bytes in, %v%% saved without merging", in, saved)
	}
	if in, _, saved := figures(mergedWrites); in < 300*recordsPerRound || saved < 50 {
		t.Errorf("one record a request: %v bytes in, %v%% saved by merging", in, saved)
	}
	for _, want := range []string{"records per batch went from 1.0 to ", "The data is generated", "wrote 400 messages in format v0", "All 5200 records came back equal"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func number(t *testing.T, text string) float64 {
	t.Helper()
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// clusterWith returns a cluster that shows each produced batch to edit before it stores it.
func clusterWith(t *testing.T, edit func(topic string, batch *kmsg.RecordBatch)) *kfake.Cluster {
	t.Helper()
	cluster, err := newCluster()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	cluster.ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		topic := req.(*kmsg.ProduceRequest).Topics[0]
		if topic.Topic == "" {
			topic.Topic = cluster.TopicIDInfo(topic.TopicID).Topic
		}
		var batch kmsg.RecordBatch
		if err := batch.ReadFrom(topic.Partitions[0].Records); err != nil {
			t.Error(err)
		}
		edit(topic.Topic, &batch)
		data := batch.AppendTo(nil)
		binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
		binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
		topic.Partitions[0].Records = data
		return nil, nil, false
	})
	return cluster
}

func TestTheBrokerStoresWhatTheReportSays(t *testing.T) {
	cluster := clusterWith(t, func(topic string, batch *kmsg.RecordBatch) {
		s := streams[slices.IndexFunc(streams, func(s stream) bool { return s.topic() == topic })]
		if s.kind == crowded && batch.NumRecords == 1 {
			return // It may not shrink, and then goes as it came.
		}
		if got := codec.Codec(batch.Attributes & 7); got != s.stored || batch.Magic != 2 {
			t.Errorf("%s got %s in format v%d", topic, got, batch.Magic)
		}
	})
	if _, err := relay(t.Context(), cluster.ListenAddrs(), prometheus.NewRegistry(), oneRound); err != nil {
		t.Fatal(err)
	}
}

func TestAChangedRecordFailsTheDemo(t *testing.T) {
	for _, victim := range []string{"gzip-to-zstd", "old-client", "produce-merge-non_idempotent"} {
		t.Run(victim, func(t *testing.T) {
			cluster := clusterWith(t, func(topic string, batch *kmsg.RecordBatch) {
				if topic != victim {
					return
				}
				records, err := kgo.DefaultDecompressor().Decompress(batch.Records, kgo.CompressionCodecType(batch.Attributes&7))
				if err != nil {
					t.Error(err)
				}
				batch.Records = bytes.Replace(records, []byte("checkout"), []byte("checkoUt"), 1)
				batch.Attributes &^= 7
			})
			_, err := relay(t.Context(), cluster.ListenAddrs(), prometheus.NewRegistry(), oneRound)
			if err == nil || !strings.Contains(err.Error(), victim+": a record came back changed") || !strings.Contains(err.Error(), "checkoUt") {
				t.Errorf("got %v, want the changed record", err)
			}
		})
	}
}

// A faultyClient returns what fault makes of the records, and then times out.
type faultyClient struct {
	currentClient
	fault   func([]*kgo.Record) []*kgo.Record
	pending []*kgo.Record
}

func (c *faultyClient) produce(_ context.Context, records []*kgo.Record) ([]*kgo.Record, error) {
	c.pending = c.fault(newGenerator().next(len(records)))
	return records, nil
}

func (c *faultyClient) poll(context.Context) (records []*kgo.Record, err error) {
	if records, c.pending = c.pending, nil; records == nil {
		return nil, context.DeadlineExceeded
	}
	return records, nil
}

func TestRoundTripNoticesEveryKindOfFault(t *testing.T) {
	type records = []*kgo.Record
	for name, tc := range map[string]struct {
		fault func(records) records
		want  string
	}{
		"lost":      {func(r records) records { return r[:2] }, "2 of 3 records came back"},
		"repeated":  {func(r records) records { return append(r, r[2]) }, "4 records came back for 3 sent"},
		"reordered": {func(r records) records { return records{r[1], r[0], r[2]} }, "changed"},
		"offset":    {func(r records) records { r[2].Offset++; return r }, "changed"},
		"key":       {func(r records) records { r[2].Key = nil; return r }, "changed"},
		"headers":   {func(r records) records { r[2].Headers = nil; return r }, "changed"},
		"timestamp": {func(r records) records { r[2].Timestamp = r[2].Timestamp.Add(time.Millisecond); return r }, "changed"},
	} {
		err := roundTrip(t.Context(), &faultyClient{fault: tc.fault}, newGenerator().next(3))
		if err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", name, err, tc.want)
		}
	}
	intact := &faultyClient{fault: func(r records) records { return r }}
	if err := roundTrip(t.Context(), intact, newGenerator().next(3)); err != nil {
		t.Errorf("no fault: %v", err)
	}
}
