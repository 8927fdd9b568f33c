//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

func TestRehearsalTranslatesAllThatKafka4Removed(t *testing.T) {
	t.Parallel()
	cluster := kafka391(t)
	proxy := kproxy.Start(t, cluster.Broker(1).SASLAddr, `rewrite: {translate: always}`)
	before, after := advertisedVersions(kafka.Dial(t, cluster.Addr())), servedByKafka4(t, kafka400(t))
	for _, api := range slices.Sorted(maps.Keys(before)) {
		if first := after[api].min; first > before[api].min {
			tryVersions(t, cluster, proxy, api, versionRange{before[api].min, first - 1}, first)
		}
	}
}

func TestKafka39IsLeftToServeOldVersionsUnlessRehearsing(t *testing.T) {
	t.Parallel()
	cluster := kafka391(t)
	// Each of these tells who answered, whatever the metrics say.
	type signs struct {
		commitError, cutTailError int16
		firstInWrapper            int64
	}
	for mode, want := range map[string]signs{
		"auto":   {kerr.UnsupportedVersion.Code, 0, 0},
		"always": {0, kerr.InvalidRecord.Code, 5},
	} {
		t.Run(mode, func(t *testing.T) {
			proxy := kproxy.Start(t, cluster.Addr(), fmt.Sprintf("rewrite: {translate: %s}", mode))
			conn, p := kafka.Dial(t, proxy.Addr), cluster.NewPartition(t)
			fill(t, p, batch.Gzip)
			set := batch.New(batch.V0, batch.None, batch.Sample(3)).Encode()
			wantEqual(t, "signs", signs{
				commitError:    commitOffset(conn, 0, cluster.NewGroup(t), p, storedOffset{}),
				cutTailError:   conn.Produce(0, p, set[:len(set)-1]).ErrorCode,
				firstInWrapper: conn.Fetch(kafka.FetchRequest(0, p, 5))[0].Records[0].Offset,
			}, want)
			for _, api := range []kmsg.Key{kmsg.OffsetCommit, kmsg.Produce, kmsg.Fetch} {
				proxy.AwaitMetric(t, requestCount(api, 0, mode == "always"), 1)
			}
		})
	}
}

func TestClientsPageInFrontOfKafka39SaysWhoWillBreak(t *testing.T) {
	t.Parallel()
	cluster := kafka391(t)
	proxy, p := kproxy.Start(t, cluster.Addr(), ""), cluster.NewPartition(t)

	old := kafka.Dial(t, proxy.Addr)
	old.ClientID = new("appliance")
	old.MustProduce(0, p, batch.New(batch.V0, batch.Snappy, batch.Sample(5)).Encode())
	listOffsets(old, kafka.ListOffsetsRequest(0, p, kafka.LatestOffset))
	kafka.Do[*kmsg.MetadataResponse](old, kafka.MetadataRequest(0, p.Topic)) // Kafka 4 still has it.

	current := kafka.Dial(t, proxy.Addr)
	current.ClientID = new("service")
	kafka.Do[*kmsg.ApiVersionsResponse](current, &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: "library", ClientSoftwareVersion: "1.2"})
	current.MustProduce(9, p, batch.New(batch.V2, batch.Zstd, batch.Sample(5)).Encode())

	want := []string{
		`{127.0.0.1 appliance   map[ListOffsets:[0] Metadata:[0] Produce:[0]] [snappy] [v0] true ` +
			`[Produce v0 is gone from Kafka 4, which begins at v3 ListOffsets v0 is gone from Kafka 4, which begins at v1]}`,
		`{127.0.0.1 service library 1.2 map[ApiVersions:[3] Produce:[9]] [zstd] [v2] false []}`,
	}
	proxy.WaitFor(t, func() error { // A request may be noted just after its reply.
		if got := listedClients(t, proxy); !slices.Equal(got, want) {
			return fmt.Errorf("/clients has\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
		return nil
	})
}

// listedClients returns a line for each client of /clients, sorted.
func listedClients(t *testing.T, proxy *kproxy.Proxy) []string {
	t.Helper()
	var page struct {
		Clients []struct {
			Address         string           `json:"address"`
			ClientID        string           `json:"client_id"`
			SoftwareName    string           `json:"software_name"`
			SoftwareVersion string           `json:"software_version"`
			APIs            map[string][]int `json:"apis"`
			Codecs          []string         `json:"codecs"`
			Formats         []string         `json:"formats"`
			Breaks          bool             `json:"breaks_on_kafka4"`
			Reasons         []string         `json:"reasons"`
		} `json:"clients"`
	}
	text, err := proxy.Get("/clients")
	if err == nil {
		err = json.Unmarshal([]byte(text), &page)
	}
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for _, c := range page.Clients {
		lines = append(lines, fmt.Sprint(c))
	}
	slices.Sort(lines)
	return lines
}
