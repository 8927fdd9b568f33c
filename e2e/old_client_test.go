//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// oldClient is a client that predates format v2, and what it can do.
type oldClient struct {
	client.Client
	format batch.Format
	codecs []batch.Codec
	// textOnly is for a producer that cannot tell null from empty.
	textOnly bool
	// hangUp is how its producer reports a connection that the broker closed.
	hangUp string
}

var oldClients = []oldClient{
	{Client: client.Java09, format: batch.V0, codecs: batch.LegacyCodecs, hangUp: "server disconnected"},
	{Client: client.Java010, format: batch.V1, codecs: batch.LegacyCodecs, hangUp: "server disconnected"},
	{Client: client.KafkaPythonAs09, format: batch.V0, codecs: batch.LegacyCodecs, hangUp: "socket disconnected"},
	{Client: client.KafkaPythonAs010, format: batch.V1, codecs: batch.LegacyCodecs, hangUp: "socket disconnected"},
	{Client: client.KcatAs09, format: batch.V0, codecs: batch.LegacyCodecs, hangUp: "Disconnected", textOnly: true},
	{Client: client.Sarama123, format: batch.V0, codecs: []batch.Codec{batch.None, batch.Gzip, batch.Snappy}, hangUp: "EOF"},
	{Client: client.Sarama123As010, format: batch.V1, codecs: batch.LegacyCodecs, hangUp: "EOF"},
}

// sample returns records that the client can produce.
func (c oldClient) sample(n int) []batch.Record {
	if c.textOnly {
		return c.format.Keep(textSample(n))
	}
	return c.format.Keep(batch.Sample(n))
}

// textSample returns records with no null or empty field.
func textSample(n int) []batch.Record {
	records := batch.Sample(n)
	for i := range records {
		records[i].Key = append([]byte("key "), records[i].Key...)
		records[i].Value = append([]byte("value "), records[i].Value...)
	}
	return records
}

var kafka4Releases = map[kafka.Version]func(testing.TB) *kafka.Cluster{kafka.First4: kafka400, kafka.Latest: oneBroker}

// forEachOnKafka4 runs a parallel subtest for each client on the first and the latest Kafka 4.
func forEachOnKafka4(t *testing.T, clients []oldClient, test func(*testing.T, oldClient, *kafka.Cluster)) {
	t.Helper()
	for _, c := range clients {
		for release, cluster := range kafka4Releases {
			t.Run(fmt.Sprint(c.Name, " on ", release), func(t *testing.T) {
				t.Parallel()
				test(t, c, cluster(t))
			})
		}
	}
}

// Neither this test nor its subtests are parallel: a broker's log does not say
// which client it refused, so no other may be using it.
func TestBareKafka4RefusesOldClients(t *testing.T) {
	for _, c := range oldClients {
		t.Run(c.Name, func(t *testing.T) {
			disposable := c.Disposable(t)
			for _, cluster := range kafka4Releases {
				wantProducerRefused(t, cluster(t), disposable, c.sample(1), c.hangUp)

				p := cluster(t).NewPartition(t)
				fill(t, p, batch.None)
				config := client.Config{Bootstrap: cluster(t).Addr(), Topic: p.Topic}
				if c.Name == client.Java010.Name { // It alone asks for the broker's versions, and sends no Fetch.
					wantJavaFindsNoCommonVersion(t, disposable, config)
					continue
				}
				refusal := watchRefusals(cluster(t), "ListOffsets", "Fetch")
				consumer := disposable.Consumer(t, config)
				suite.WaitFor(t, func() error {
					records, _ := consumer.TryPoll() // Most retry in silence.
					wantRecords(t, "consumed", records, nil)
					return refusal()
				})
			}
		})
	}
	for _, c := range client.LuaResty {
		t.Run(c.Name, func(t *testing.T) {
			for _, cluster := range kafka4Releases {
				wantProducerRefused(t, cluster(t), c, textSample(1), "closed")
			}
		})
	}
	// Its Produce and Fetch are new enough.
	t.Run(client.Sarama138As21.Name, func(t *testing.T) {
		for release, api := range map[kafka.Version]string{kafka.First4: "JoinGroup", kafka.Latest: "OffsetCommit"} {
			cluster := kafka4Releases[release](t)
			p := cluster.NewPartition(t)
			fill(t, p, batch.None)
			refusal := watchRefusals(cluster, api)
			consumer := client.Sarama138As21.Disposable(t).Consumer(t, client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic, Group: cluster.NewGroup(t)})
			suite.WaitFor(t, func() error {
				_, _ = consumer.TryPoll() // The broker's log has the reason.
				consumer.Commit()
				return refusal()
			})
		}
	})
}

func wantProducerRefused(t *testing.T, cluster *kafka.Cluster, c client.Client, records []batch.Record, hangUp string) {
	t.Helper()
	p := cluster.NewPartition(t)
	refusal := watchRefusals(cluster, "Produce")
	wantErrorAbout(t, "producing", c.TryProduce(t, client.Config{Bootstrap: cluster.Addr(), Topic: p.Topic}, records), hangUp)
	suite.WaitFor(t, refusal)
	wantRecords(t, "stored", batch.Records(p.Stored(t)), nil)
}

// wantJavaFindsNoCommonVersion takes a disposable client, since it may only log that, and retry.
func wantJavaFindsNoCommonVersion(t *testing.T, c client.Client, config client.Config) {
	t.Helper()
	start, consumer := len(c.Log()), c.Consumer(t, config)
	suite.WaitFor(t, func() error {
		records, _ := consumer.TryPoll() // The driver logs it.
		wantRecords(t, "consumed", records, nil)
		if !strings.Contains(c.Log()[start:], "UnsupportedVersionException") {
			return errors.New("the consumer has met no unsupported version")
		}
		return nil
	})
}

// watchRefusals returns a check that the broker has since refused a version of one of the APIs.
func watchRefusals(cluster *kafka.Cluster, apis ...string) func() error {
	broker := cluster.Broker(1)
	start := len(broker.Log())
	return func() error {
		log := broker.Log()[start:]
		if !slices.ContainsFunc(apis, func(api string) bool { return strings.Contains(log, "("+api+") and unsupported version") }) {
			return fmt.Errorf("the broker has refused no version of %v: %.500s", apis, log)
		}
		return nil
	}
}

func TestOldClientProducesWithEveryCodecThatItHas(t *testing.T) {
	t.Parallel()
	forEachOnKafka4(t, oldClients, func(t *testing.T, c oldClient, cluster *kafka.Cluster) {
		proxy := kproxy.Start(t, cluster.Addr(), "")
		for _, codec := range c.codecs {
			p, records := cluster.NewPartition(t), c.sample(100)
			c.Produce(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Codec: codec}, records)
			wantBatches(t, "stored", p.Stored(t), batch.V2, codec, records)
			proxy.AwaitAtLeast(t, fmt.Sprintf("kproxy_batches_total direction=produce peer=client format=%v codec=%v", c.format, codec), 1)
		}
	})
}

func TestLuaRestyKafkaProducesWithEachOfItsVersions(t *testing.T) {
	t.Parallel()
	for version, c := range client.LuaResty {
		format := batch.V0
		if version == 2 {
			format = batch.V1
		}
		forEachOnKafka4(t, []oldClient{{Client: c}}, func(t *testing.T, c oldClient, cluster *kafka.Cluster) {
			proxy := kproxy.Start(t, cluster.Addr(), "")
			p, records := cluster.NewPartition(t), format.Keep(textSample(20))
			start := time.Now().Unix()
			c.Produce(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic}, records)
			end := time.Now().Unix()

			stored := p.Stored(t)
			wantEqual(t, "batches", len(stored), len(records))
			if format == batch.V1 {
				// The library stamps whole seconds, from a clock that may lag ours by a tick.
				for i, r := range batch.Records(stored) {
					records[i].Timestamp = min(max(r.Timestamp/1000, start-1), end) * 1000
				}
			}
			wantBatches(t, "stored", stored, batch.V2, batch.None, records)
			proxy.AwaitMetric(t, fmt.Sprint("kproxy_requests_total api=Produce translated=true version=", version), len(records))
		})
	}
}

func TestOldClientReadsWhatCurrentOnesWrote(t *testing.T) {
	t.Parallel()
	const fetchBytes = 4096
	forEachOnKafka4(t, oldClients, func(t *testing.T, c oldClient, cluster *kafka.Cluster) {
		// In an old format, the first outgrows a fetch and the second shrinks.
		tiny, mostlyHeaders := batch.Sample(300), batch.Sample(10)
		for i := range tiny {
			tiny[i].Key, tiny[i].Value, tiny[i].Headers = nil, []byte("x"), nil
		}
		for i, r := range mostlyHeaders {
			mostlyHeaders[i] = batch.Record{Timestamp: r.Timestamp, Value: []byte("x"), Headers: []batch.Header{{Key: "h", Value: make([]byte, 300)}}}
		}
		p := cluster.NewPartition(t)
		p.Append(t, batch.New(batch.V2, batch.None, tiny), batch.New(batch.V2, batch.None, mostlyHeaders))
		want := c.format.Keep(fill(t, p, batch.Codecs...))

		config := client.Config{Bootstrap: kproxy.Start(t, cluster.Addr(), "").Addr, Topic: p.Topic, FetchBytes: fetchBytes}
		wantRecords(t, "consumed", c.Consume(t, config, len(want)), want)
	})
}

// After that handshake, the tokens travel with no request header.
func TestOldClientLogsInWithSaslHandshakeV0(t *testing.T) {
	t.Parallel()
	clients := []oldClient{{Client: client.KafkaPythonAs010, format: batch.V1}, {Client: client.Sarama123, format: batch.V0}}
	forEachOnKafka4(t, clients, func(t *testing.T, c oldClient, cluster *kafka.Cluster) {
		proxy := kproxy.Start(t, cluster.Broker(1).SASLAddr, "")
		p, records := cluster.NewPartition(t), c.sample(20)
		config := client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Codec: batch.Gzip, Login: client.AdminLogin(kafka.Plain)}

		c.Produce(t, config, records)
		wantBatches(t, "stored", p.Stored(t), batch.V2, batch.Gzip, records)
		wantRecords(t, "consumed", c.Consume(t, config, len(records)), records)
		proxy.AwaitAtLeast(t, "kproxy_requests_total api=SASLHandshake version=0", 2)
	})
}
