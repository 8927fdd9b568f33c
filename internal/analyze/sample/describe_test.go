package sample

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/brokertest"
)

func TestAPartitionIsAsLargeAsItsLargestReplica(t *testing.T) {
	b := brokerWith(t, brokertest.Kafka4(), logOf(0, 1), logOf(0, 2))
	dir := func(size int64) kmsg.DescribeLogDirsResponseDir {
		return kmsg.DescribeLogDirsResponseDir{Topics: []kmsg.DescribeLogDirsResponseDirTopic{{
			Topic: "orders", Partitions: []kmsg.DescribeLogDirsResponseDirTopicPartition{{Partition: 1, Size: size}},
		}}}
	}
	b.Answer(&kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{dir(900), dir(400)}})
	source := orders(t, dial(t, b.Addr()))
	want := []Log{{Replicas: 1, Offsets: 10}, {Bytes: 900, Replicas: 1, Offsets: 20}}
	if got := mustRead(t, source).Logs; !slices.Equal(got, want) || source.Bytes != 900 {
		t.Errorf("got %+v and %d bytes, want %+v", got, source.Bytes, want)
	}
}

func TestCompressionTypeIsReadOrHasACause(t *testing.T) {
	b := brokerWith(t, brokertest.Kafka4(), logOf(0, 1))
	source := orders(t, dial(t, b.Addr()))
	told := func(resource kmsg.DescribeConfigsResponseResource) Compression {
		b.Answer(&kmsg.DescribeConfigsResponse{Resources: []kmsg.DescribeConfigsResponseResource{resource}})
		return mustRead(t, source).Compression
	}
	settings := []kmsg.DescribeConfigsResponseResourceConfig{{Name: "retention.ms", Value: new("1")}, {Name: compressionKey, Value: new("lz4")}}
	if got := told(kmsg.DescribeConfigsResponseResource{Configs: settings}); got != (Compression{Type: "lz4"}) {
		t.Errorf("got %+v, want lz4", got)
	}
	for cause, got := range map[string]Compression{
		"needs DescribeConfigs": told(kmsg.DescribeConfigsResponseResource{ErrorCode: kerr.TopicAuthorizationFailed.Code}),
		"does not tell":         told(kmsg.DescribeConfigsResponseResource{Configs: settings[:1]}),
		"too old":               mustRead(t, orders(t, dial(t, brokerWith(t, kafka0100, logOf(0, 1)).Addr()))).Compression,
	} {
		if got.Err == nil || !strings.Contains(got.Err.Error(), cause) {
			t.Errorf("got %+v, want an error with %q", got, cause)
		}
	}
}

func TestTheRateIsOverAsMuchOfADayAsTheLogCovers(t *testing.T) {
	now, p := time.UnixMilli(1_800_000_000_000), partition{start: 1000, end: 87_400}
	ago := func(d time.Duration) int64 { return now.Add(-d).UnixMilli() }
	for name, tc := range map[string]struct {
		first listedOffset
		want  float64
	}{
		"older than a day":   {listedOffset{offset: 44_200, timestamp: ago(time.Hour)}, 0.5},
		"an hour old":        {listedOffset{offset: 1000, timestamp: ago(time.Hour)}, 24},
		"a second old":       {listedOffset{offset: 1000, timestamp: ago(time.Second)}, 1440},
		"from the future":    {listedOffset{offset: 1000, timestamp: ago(-time.Hour)}, 1},
		"nothing in the day": {listedOffset{offset: -1, timestamp: -1}, 0},
	} {
		if got := p.rateSince(tc.first, now); got != tc.want {
			t.Errorf("%s: %v a second, want %v", name, got, tc.want)
		}
	}
}
