package compat

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/brokertest"
)

func TestEveryAdvertisedVersionReachesTheBrokerInOneThatItServes(t *testing.T) {
	for _, release := range []brokertest.Release{brokertest.Kafka3(), brokertest.Kafka4()} {
		resp := release.Listing()
		versions := VersionsOf(resp)
		versions.Advertise(resp)
		for _, k := range resp.ApiKeys {
			key := kmsg.Key(k.ApiKey)
			if k.MinVersion != 0 {
				t.Errorf("%s is advertised from v%d", key.Name(), k.MinVersion)
			}
			for version := range k.MaxVersion + 1 {
				if got, ok := versions.Upstream(key, version); !ok || got != max(version, release[key].Min) {
					t.Errorf("%s v%d goes as v%d, %v", key.Name(), version, got, ok)
				}
			}
		}
	}
}

func TestKmsgCanReadEveryVersionThatIsRelayed(t *testing.T) {
	for key, a := range table {
		if most := key.Request().MaxVersion(); a.newest > most {
			t.Errorf("%s is relayed to v%d, and kmsg reads to v%d", key.Name(), a.newest, most)
		}
	}
}

func TestWhatCannotBeTranslatedIsNotAdvertised(t *testing.T) {
	resp := brokertest.Release{kmsg.Fetch: {Min: 6, Max: 18}, kmsg.Metadata: {Min: 40, Max: 50}}.Listing()
	versions := VersionsOf(resp)
	versions.Advertise(resp)
	if len(resp.ApiKeys) != 1 || resp.ApiKeys[0].MinVersion != 6 {
		t.Errorf("advertised %+v", resp.ApiKeys)
	}
	for _, version := range []int16{-1, 0, 5, 19} {
		if got, ok := versions.Upstream(kmsg.Fetch, version); ok {
			t.Errorf("Fetch v%d goes as v%d", version, got)
		}
	}
}

func TestListOffsetsV0ListsOnlyAnOffsetThatWasFoundAndWanted(t *testing.T) {
	for name, tc := range map[string]struct {
		most   int32
		offset int64
		code   int16
		want   []int64
	}{
		"found":          {1, 42, 0, []int64{42}},
		"empty log":      {1, 0, 0, []int64{0}},
		"several wanted": {9, 42, 0, []int64{42}},
		"none wanted":    {0, 42, 0, nil},
		"not found":      {1, -1, 0, nil},
		"error":          {1, 0, kerr.UnknownTopicOrPartition.Code, nil},
	} {
		req := &kmsg.ListOffsetsRequest{Topics: []kmsg.ListOffsetsRequestTopic{{
			Partitions: []kmsg.ListOffsetsRequestTopicPartition{{MaxNumOffsets: tc.most}},
		}}}
		resp := &kmsg.ListOffsetsResponse{Version: 1, Topics: []kmsg.ListOffsetsResponseTopic{{
			Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Offset: tc.offset, ErrorCode: tc.code}},
		}}}
		Translate(req, 1)(resp)
		if got := resp.Topics[0].Partitions[0]; req.Version != 1 || resp.Version != 0 || got.ErrorCode != tc.code || !slices.Equal(got.OldStyleOffsets, tc.want) {
			t.Errorf("%s: v%d was answered with v%d %+v", name, req.Version, resp.Version, got)
		}
	}
}

func TestListOffsetsOnABrokerWithoutATimeIndex(t *testing.T) {
	for timestamp, want := range map[int64][2]int64{-1: {0, 42}, -2: {0, 42}, 1000: {43, -1}} {
		req := &kmsg.ListOffsetsRequest{Version: 2, Topics: []kmsg.ListOffsetsRequestTopic{{
			Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: timestamp}},
		}}}
		resp := &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{
			Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Offset: -1, OldStyleOffsets: []int64{42}}},
		}}}
		Translate(req, 0)(resp)
		if got := resp.Topics[0].Partitions[0]; req.Topics[0].Partitions[0].MaxNumOffsets != 1 || [2]int64{int64(got.ErrorCode), got.Offset} != want {
			t.Errorf("time %d: got %+v, want error and offset %v", timestamp, got, want)
		}
	}
}

func TestAThrottleIsReportedUnlessItWouldBeWaitedOutTwice(t *testing.T) {
	for _, c := range []struct {
		client, upstream int16
		want             time.Duration
	}{{0, 7, time.Second}, {5, 7, time.Second}, {6, 7, time.Second}, {5, 2, time.Second}, {6, 2, 0}} {
		resp := &kmsg.ProduceResponse{Version: c.client, ThrottleMillis: 1000}
		if got := Throttle(resp, c.upstream); got != c.want || int64(resp.ThrottleMillis) != c.want.Milliseconds() {
			t.Errorf("%+v: got %v, and the client is told %d ms", c, got, resp.ThrottleMillis)
		}
	}
}

func TestOnlyOldConsumersHaveAStorageErrorHidden(t *testing.T) {
	for version, want := range map[int16]*kerr.Error{5: kerr.NotLeaderForPartition, 6: kerr.KafkaStorageError} {
		resp := brokertest.Fetched(nil)
		code := &resp.Topics[0].Partitions[0].ErrorCode
		*code = kerr.KafkaStorageError.Code
		if FitFetch(resp, version); *code != want.Code {
			t.Errorf("v%d gets error %d, want %d", version, *code, want.Code)
		}
	}
}
