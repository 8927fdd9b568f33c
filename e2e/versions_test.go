//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

// trial is one version of one API, tried through kproxy.
type trial struct {
	version int16
	cluster *kafka.Cluster
	// proxied is logged in as kafka.Admin. direct sets the scene, and sees the effect.
	proxied, direct *kafka.Conn
}

// trials must have an entry for each API whose range kproxy widens.
var trials = map[kmsg.Key]func(*testing.T, trial){
	kmsg.Produce:                 tryProduce,
	kmsg.Fetch:                   tryFetch,
	kmsg.ListOffsets:             tryListOffsets,
	kmsg.OffsetForLeaderEpoch:    tryOffsetForLeaderEpoch,
	kmsg.WriteTxnMarkers:         tryWriteTxnMarkers,
	kmsg.OffsetCommit:            tryOffsetCommit,
	kmsg.OffsetFetch:             tryOffsetFetch,
	kmsg.JoinGroup:               tryJoinGroup,
	kmsg.CreateTopics:            tryCreateTopics,
	kmsg.DeleteTopics:            tryDeleteTopics,
	kmsg.DescribeConfigs:         tryDescribeConfigs,
	kmsg.DescribeLogDirs:         tryDescribeLogDirs,
	kmsg.AlterReplicaLogDirs:     tryAlterReplicaLogDirs,
	kmsg.CreateACLs:              tryCreateACLs,
	kmsg.DescribeACLs:            tryDescribeACLs,
	kmsg.DeleteACLs:              tryDeleteACLs,
	kmsg.CreateDelegationToken:   tryCreateToken,
	kmsg.DescribeDelegationToken: tryDescribeToken,
	kmsg.RenewDelegationToken:    tryRenewToken,
	kmsg.ExpireDelegationToken:   tryExpireToken,
}

type versionRange struct{ min, max int16 }

func advertisedVersions(conn *kafka.Conn) map[kmsg.Key]versionRange {
	ranges := map[kmsg.Key]versionRange{}
	for _, api := range kafka.Do[*kmsg.ApiVersionsResponse](conn, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		ranges[kmsg.Key(api.ApiKey)] = versionRange{api.MinVersion, api.MaxVersion}
	}
	return ranges
}

// servedByKafka4 corrects the claim that such a broker makes for Produce v0-2.
func servedByKafka4(t *testing.T, cluster *kafka.Cluster) map[kmsg.Key]versionRange {
	t.Helper()
	served := advertisedVersions(kafka.Dial(t, cluster.Addr()))
	served[kmsg.Produce] = versionRange{3, served[kmsg.Produce].max}
	return served
}

// tryVersions tries the versions of an API from first to last. Those below
// served must be counted as translated.
func tryVersions(t *testing.T, cluster *kafka.Cluster, proxy *kproxy.Proxy, api kmsg.Key, versions versionRange, served int16) {
	t.Helper()
	try, ok := trials[api]
	if !ok {
		t.Errorf("kproxy translates %s, which has no trial", api.Name())
		return
	}
	for version := versions.min; version <= versions.max; version++ {
		t.Run(fmt.Sprintf("%s v%d", api.Name(), version), func(t *testing.T) {
			x := trial{version, cluster, kafka.Dial(t, proxy.Addr), kafka.Dial(t, cluster.Broker(1).SASLAddr)}
			x.proxied.Login(1, kafka.Admin)
			x.direct.Login(1, kafka.Admin)
			try(t, x)
			proxy.AwaitAtLeast(t, requestCount(api, version, version < served), 1)
		})
	}
}

func requestCount(api kmsg.Key, version int16, translated bool) string {
	return fmt.Sprintf("kproxy_requests_total api=%s version=%d translated=%t", api.Name(), version, translated)
}

func TestEveryAdvertisedVersionOfATranslatedAPIWorks(t *testing.T) {
	t.Parallel()
	for release, start := range map[kafka.Version]func(testing.TB) *kafka.Cluster{kafka.First4: kafka400, kafka.Latest: oneBroker} {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			cluster := start(t)
			proxy := kproxy.Start(t, cluster.Broker(1).SASLAddr, "")
			served, offered := servedByKafka4(t, cluster), advertisedVersions(kafka.Dial(t, proxy.Addr))
			for _, api := range slices.Sorted(maps.Keys(offered)) {
				if offered[api].min < served[api].min || offered[api].max > served[api].max {
					tryVersions(t, cluster, proxy, api, offered[api], served[api].min)
				}
			}
		})
	}
}

func TestAllThatKafka39AdvertisedIsStillAdvertised(t *testing.T) {
	t.Parallel()
	before := advertisedVersions(kafka.Dial(t, kafka391(t).Addr()))
	for _, cluster := range []*kafka.Cluster{kafka400(t), oneBroker(t)} {
		offered := advertisedVersions(kafka.Dial(t, kproxy.Start(t, cluster.Addr(), "").Addr))
		for api, was := range before {
			if is, ok := offered[api]; !ok || is.min > was.min || is.max < was.max {
				t.Errorf("%s was %v and is now %v (listed: %t)", api.Name(), was, is, ok)
			}
		}
	}
}

func TestVersionThatNobodySupportsEndsTheConnectionAndIsLogged(t *testing.T) {
	t.Parallel()
	cluster := kafka400(t)
	p := cluster.NewPartition(t)
	proxy := kproxy.Start(t, cluster.Addr(), "")
	records := batch.New(batch.V2, batch.None, batch.Sample(1)).Encode()
	for name, req := range map[string]kmsg.Request{
		"too-new-for-both":        kafka.ProduceRequest(99, p, records),
		"too-new-for-the-broker":  kafka.ProduceRequest(13, p, records),
		"negative":                kafka.ListOffsetsRequest(-1, p, kafka.LatestOffset),
		"too-new-and-not-decoded": kafka.ListOffsetsRequest(99, p, kafka.LatestOffset),
		"never-translated":        &kmsg.HeartbeatRequest{Version: 99},
		"gone-with-zookeeper":     &kmsg.StopReplicaRequest{Version: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			conn := kafka.Dial(t, proxy.Addr)
			conn.ClientID = &name
			conn.Send(req)
			conn.AwaitClose()
			proxy.AwaitLog(t, name, fmt.Sprintf("%s v%d", kmsg.NameForKey(req.Key()), req.GetVersion()))
		})
	}
}
