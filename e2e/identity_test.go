//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/pki"
)

// mappingProxy is a kproxy that maps alice and bob to certificates of their own.
// The brokers do not trust those that its clients hold.
type mappingProxy struct {
	*kproxy.Proxy
	ca pki.CA
}

func startMapping(t *testing.T, cluster *kafka.Cluster, rules string) mappingProxy {
	t.Helper()
	ca, own := frontCA(t)
	var identities []string
	for _, user := range []string{"alice", "bob"} {
		identities = append(identities, fmt.Sprintf("{subject: CN=%s, %s}", user, keyPair(cluster.CA.Issue(t, user))))
	}
	yaml := rules + listenTLS(own, ca.File) + upstream(upstreamTLS(cluster.CA, "identities: ["+strings.Join(identities, ", ")+"]"))
	return mappingProxy{kproxy.Start(t, cluster.Broker(1).At(kafka.MutualTLS), yaml), ca}
}

func (m mappingProxy) as(t *testing.T, user string) *client.TLS {
	t.Helper()
	return client.Trusting(m.ca, m.ca.Issue(t, user))
}

func (m mappingProxy) dialAs(t *testing.T, user string, addr netip.AddrPort) *kafka.Conn {
	t.Helper()
	return kafka.DialTLS(t, addr, m.ca.Client(m.ca.Issue(t, user)))
}

// partitionOf returns a new partition that only one user may use.
func partitionOf(t *testing.T, cluster *kafka.Cluster, user string) *kafka.Partition {
	t.Helper()
	p := cluster.NewPartition(t)
	cluster.Allow(t, user, kmsg.ACLOperationAll, kmsg.ACLResourceTypeTopic, p.Topic)
	cluster.Allow(t, user, kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeGroup, "unused") // librdkafka insists on a group.
	return p
}

// wantWriteDenied checks that a client reports the broker's own refusal.
func wantWriteDenied(t *testing.T, c client.Client, cluster *kafka.Cluster, user string, p *kafka.Partition, config client.Config) {
	t.Helper()
	// Without this, some clients would wait for the topic to appear.
	cluster.Allow(t, user, kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, p.Topic)
	config.Topic = p.Topic
	before := p.Stored(t)
	err := c.TryProduce(t, config, sampleFor(c, 5))
	wantErrorAbout(t, user+"'s write", err, "uthorization")
	wantUntouched(t, "stored", p.Stored(t), before)
}

func TestEachClientCertificateKeepsItsOwnRights(t *testing.T) {
	t.Parallel()
	forEach(t, tlsClients, func(t *testing.T, c client.Client) {
		cluster := oneBroker(t)
		proxy, p := startMapping(t, cluster, recompressBothWays), partitionOf(t, cluster, "alice")
		wantRecompressed(t, c, proxy.Proxy, p, client.Config{TLS: proxy.as(t, "alice")})
		wantWriteDenied(t, c, cluster, "bob", p, client.Config{Bootstrap: proxy.Addr, TLS: proxy.as(t, "bob")})
		wantRecompressed(t, c, proxy.Proxy, partitionOf(t, cluster, "bob"), client.Config{TLS: proxy.as(t, "bob")})
	})
}

func TestOtherClientCertificatesAreRefusedInTheHandshake(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	for name, test := range map[string]struct {
		issue  func(mappingProxy) *pki.Cert
		logged string
	}{
		"unmapped":               {func(m mappingProxy) *pki.Cert { return m.ca.Issue(t, "carol") }, "CN=carol"},
		"from another authority": {func(mappingProxy) *pki.Cert { return cluster.CA.Issue(t, "alice") }, "CN=alice"},
		"none":                   {func(mappingProxy) *pki.Cert { return nil }, "certificate"},
	} {
		t.Run(name, func(t *testing.T) {
			proxy := startMapping(t, cluster, recompressBothWays)
			wantErrorAbout(t, "connect", kafka.ProbeTLS(proxy.Addr, proxy.ca.Client(test.issue(proxy))), "remote error: tls")
			proxy.AwaitLog(t, test.logged)
			wantEqual(t, "requests", proxy.Metric(t, "kproxy_requests_total"), 0)
		})
	}
	t.Run("as Java reports it", func(t *testing.T) {
		proxy, p := startMapping(t, cluster, recompressBothWays), partitionOf(t, cluster, "carol")
		err := client.Java.TryProduce(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, TLS: proxy.as(t, "carol")}, batch.Sample(1))
		wantErrorAbout(t, "produce", err, "SslAuthenticationException")
	})
}

// Alice goes first each time, so that whatever kproxy keeps was obtained with her rights.
func TestKproxysOwnRequestsGainAClientNothing(t *testing.T) {
	t.Parallel()
	cluster := threeBrokers(t)
	p := partitionOf(t, cluster, "alice")
	stored := fill(t, p, batch.Gzip, batch.Zstd, batch.None)
	proxy := startMapping(t, cluster, fmt.Sprintf("rules: [{topics: [%s], fetch: {codec: snappy}}]\n", p.Topic))
	kafka.Do[*kmsg.MetadataResponse](proxy.dialAs(t, "alice", proxy.Addr), kafka.MetadataRequest(9))
	alice, bob := proxy.dialAs(t, "alice", proxy.Broker(1)), proxy.dialAs(t, "bob", proxy.Broker(1))
	wantDenied := func(t *testing.T, version int16) {
		t.Helper()
		resp := kafka.Do[*kmsg.FetchResponse](bob, kafka.FetchRequest(version, p, 0))
		wantEqual(t, "error", resp.Topics[0].Partitions[0].ErrorCode, kerr.TopicAuthorizationFailed.Code)
		wantEqual(t, "bytes of records", len(resp.Topics[0].Partitions[0].RecordBatches), 0)
	}

	// The look-up of a topic id. That bob's fails must not cost alice her rule either.
	wantDenied(t, 13)
	wantBatches(t, "alice's fetch by id", alice.Fetch(kafka.FetchRequest(13, p, 0)), batch.V2, batch.Snappy, stored)
	wantDenied(t, 13)
	byID := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: p.TopicID}}}
	wantEqual(t, "bob learns the name", bytes.Contains(kafka.Do[kmsg.Response](bob, byID).AppendTo(nil), []byte(p.Topic)), false)

	// Down-conversion, which reads ahead.
	for version := range int16(4) {
		wantRecords(t, "alice's old fetch", batch.Records(alice.ReadLog(version, p)), formatFor(kmsg.Fetch, version).Keep(stored))
		wantDenied(t, version)
	}
	offsets := kafka.ListOffsetsRequest(0, p, kafka.LatestOffset)
	kafka.MustSucceed(t, "alice's old ListOffsets", listOffsets(alice, offsets).ErrorCode)
	wantEqual(t, "error of bob's", listOffsets(bob, offsets).ErrorCode, kerr.TopicAuthorizationFailed.Code)

	// The connection to the coordinator. Bob may find it, so that only it can refuse him.
	group := cluster.NewGroup(t)
	cluster.Allow(t, "alice", kmsg.ACLOperationRead, kmsg.ACLResourceTypeGroup, group)
	cluster.Allow(t, "bob", kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeGroup, group)
	coordinator := kafka.Do[*kmsg.FindCoordinatorResponse](kafka.Dial(t, cluster.Addr()), &kmsg.FindCoordinatorRequest{CoordinatorKey: group}).NodeID
	alice, bob = proxy.dialAs(t, "alice", proxy.Broker(coordinator%3+1)), proxy.dialAs(t, "bob", proxy.Broker(coordinator%3+1))
	hers := storedOffset{offset: 7, metadata: "alice's"}
	kafka.MustSucceed(t, "alice's commit", commitOffset(alice, 0, group, p, hers))
	wantEqual(t, "error of bob's commit", commitOffset(bob, 0, group, p, storedOffset{offset: 9}), kerr.GroupAuthorizationFailed.Code)
	wantEqual(t, "what bob reads", fetchOffset(bob, 0, group, p), storedOffset{offset: -1, code: kerr.TopicAuthorizationFailed.Code})
	wantEqual(t, "what alice reads", fetchOffset(alice, 0, group, p), hers)
}

func TestOneUpstreamCertificateGivesEveryClientItsRights(t *testing.T) {
	t.Parallel()
	forEach(t, tlsClients, func(t *testing.T, c client.Client) {
		cluster := oneBroker(t)
		yaml := upstream("shared_identity: true", upstreamTLS(cluster.CA, keyPair(cluster.CA.Issue(t, "shared"))))
		proxy := kproxy.Start(t, cluster.Broker(1).At(kafka.MutualTLS), recompressBothWays+yaml)
		wantRecompressed(t, c, proxy, partitionOf(t, cluster, "shared"), client.Config{})
		wantWriteDenied(t, c, cluster, "shared", cluster.NewPartition(t), client.Config{Bootstrap: proxy.Addr})
	})
}
