//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

var appendTimeTopic = kafka.TopicSpec{Settings: map[string]string{"message.timestamp.type": "LogAppendTime"}}

func TestAppendTimeReachesOldProducersAndEveryConsumer(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	plain := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), "").Addr)
	recompressed := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), recompressing).Addr)
	for _, codec := range []batch.Codec{batch.None, batch.Gzip} {
		p, records, start := cluster.CreateTopic(t, appendTimeTopic)[0], batch.Sample(10), time.Now()
		for i := range records {
			records[i].Timestamp -= (24 * time.Hour).Milliseconds()
		}
		appended := plain.Produce(2, p, batch.New(batch.V1, codec, records).Encode()).LogAppendTime
		if appended < start.UnixMilli() {
			t.Fatalf("the reply has append time %d, want %d or later", appended, start.UnixMilli())
		}
		want := batch.V1.Keep(records)
		for i := range want {
			want[i].Timestamp = appended
		}

		check := func(what string, got []batch.Batch, format batch.Format, codec batch.Codec) {
			wantBatches(t, what, got, format, codec, want)
			for _, b := range got { // Parse holds inner messages to their wrapper's flags.
				wantEqual(t, what+": flags", b.Flags, batch.LogAppendTime)
				wantEqual(t, what+": time", b.MaxTimestamp, appended)
			}
		}
		check("stored", p.Stored(t), batch.V2, codec)
		check("recompressed", recompressed.ReadLog(12, p), batch.V2, batch.LZ4)
		for _, version := range []int16{2, 3} {
			check(fmt.Sprint("Fetch v", version), plain.ReadLog(version, p), batch.V1, codec)
			check(fmt.Sprint("recompressed Fetch v", version), recompressed.ReadLog(version, p), batch.V1, batch.LZ4)
		}
	}
}
