package kafka

import (
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/loopback"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

// OldBroker is one Kafka 0.8 to 0.10 broker, node 1, with its ZooKeeper.
type OldBroker struct {
	Addr netip.AddrPort

	release   string
	zookeeper netip.AddrPort
}

// StartOld starts such a release that lasts as long as the test, and waits until it serves.
func StartOld(t testing.TB, release string) *OldBroker {
	t.Helper()
	port := loopback.Reserve(t)
	b := &OldBroker{
		Addr:      netip.AddrPortFrom(loopback.Localhost, port),
		zookeeper: netip.AddrPortFrom(loopback.Localhost, port+1),
		release:   release,
	}
	b.serve(t, "org.apache.zookeeper.server.ZooKeeperServerMain", b.zookeeper, map[string]string{
		"clientPortAddress": b.zookeeper.Addr().String(),
		"clientPort":        fmt.Sprint(b.zookeeper.Port()),
		"dataDir":           t.TempDir(),
		"maxSessionTimeout": "60000",
	})
	b.serve(t, "kafka.Kafka", b.Addr, map[string]string{
		"broker.id":                        "1",
		"host.name":                        b.Addr.Addr().String(), // 0.8 has no listeners
		"port":                             fmt.Sprint(b.Addr.Port()),
		"listeners":                        "PLAINTEXT://" + b.Addr.String(),
		"log.dirs":                         t.TempDir(),
		"zookeeper.connect":                b.zookeeper.String(),
		"zookeeper.session.timeout.ms":     "60000", // A busy machine must not end the session.
		"message.max.bytes":                "4194304",
		"replica.fetch.max.bytes":          "4194304",
		"offsets.topic.num.partitions":     "1",
		"offsets.topic.replication.factor": "1",
		"log.cleaner.enable":               "false",
		"log.index.size.max.bytes":         "262144",
	})

	conn := b.Dial(t)
	defer conn.Close()
	if strings.HasPrefix(release, "0.8.") { // It garbles its refusal of what follows.
		suite.WaitFor(t, func() error {
			return kerr.ErrorForCode(Do[*kmsg.MetadataResponse](conn, MetadataRequest(0, "first")).Topics[0].ErrorCode)
		})
		return b
	}
	// This creates the offsets topic, which the broker can do only once it has registered.
	find := kmsg.NewPtrFindCoordinatorRequest()
	find.CoordinatorKey = "any"
	suite.WaitFor(t, func() error { return kerr.ErrorForCode(Do[*kmsg.FindCoordinatorResponse](conn, find).ErrorCode) })
	return b
}

// Dial connects straight to the broker, with a client id: 0.10.0 fails on a null one.
func (b *OldBroker) Dial(t testing.TB) *Conn {
	t.Helper()
	conn := Dial(t, b.Addr)
	conn.ClientID = new("e2e")
	return conn
}

func (b *OldBroker) serve(t testing.TB, class string, addr netip.AddrPort, settings map[string]string) {
	t.Helper()
	config := filepath.Join(t.TempDir(), "server.properties")
	writeProperties(t, config, settings)
	proc.Start(t, fmt.Sprintf("%s %s at %v", class, b.release, addr), b.java(t, class, config)).WaitFor(t, func() error {
		probe, err := net.Dial("tcp", addr.String())
		if err != nil {
			return err
		}
		return probe.Close()
	})
}

func (b *OldBroker) java(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	logging := filepath.Join(t.TempDir(), "log4j.properties")
	writeProperties(t, logging, map[string]string{
		"log4j.rootLogger":          "WARN, out",
		"log4j.appender.out":        "org.apache.log4j.ConsoleAppender",
		"log4j.appender.out.layout": "org.apache.log4j.SimpleLayout",
	})
	// JAXB left the JDK with Java 11.
	artifacts := []string{"org.apache.kafka:kafka_2.11:" + b.release, "javax.xml.bind:jaxb-api:2.3.1"}
	return tools.Java(t, artifacts, append([]string{"-Dlog4j.configuration=file:" + logging}, args...)...)
}

// OldPartition is the one partition of a topic on an OldBroker.
type OldPartition struct {
	// Partition is for building requests. Its own methods need KRaft.
	Partition *Partition

	broker *OldBroker
}

// NewPartition creates a topic, whose format is v1, and waits until the broker serves it.
func (b *OldBroker) NewPartition(t testing.TB) OldPartition {
	t.Helper()
	p := &Partition{Topic: fmt.Sprint("topic-", topicCount.Add(1))}
	conn := b.Dial(t)
	defer conn.Close()
	suite.WaitFor(t, func() error { // Asking for a topic creates it. 0.10.0 has no CreateTopics.
		return kerr.ErrorForCode(Do[*kmsg.MetadataResponse](conn, MetadataRequest(1, p.Topic)).Topics[0].ErrorCode)
	})
	suite.WaitFor(t, func() error {
		return kerr.ErrorForCode(Do[*kmsg.ListOffsetsResponse](conn, ListOffsetsRequest(0, p, LatestOffset)).Topics[0].Partitions[0].ErrorCode)
	})
	return OldPartition{p, b}
}

// Topic returns the topic's name.
func (p OldPartition) Topic() string { return p.Partition.Topic }

// Append writes records straight to the broker, which stores them in the topic's format.
func (p OldPartition) Append(t testing.TB, codec batch.Codec, records []batch.Record) {
	t.Helper()
	conn := p.broker.Dial(t)
	defer conn.Close()
	conn.MustProduce(2, p.Partition, batch.New(batch.V1, codec, records).Encode())
}

// Stored reads the whole log straight from the broker.
func (p OldPartition) Stored(t testing.TB) []batch.Batch {
	t.Helper()
	conn := p.broker.Dial(t)
	defer conn.Close()
	req := FetchRequest(2, p.Partition, 0)
	req.Topics[0].Partitions[0].PartitionMaxBytes = 16 << 20
	return conn.Fetch(req)
}

// SetFormat changes the format in which the topic stores new records. Only
// those show when the change has taken effect, so it appends a few.
func (p OldPartition) SetFormat(t testing.TB, format batch.Format) {
	t.Helper()
	release := map[batch.Format]string{batch.V0: "0.9.0", batch.V1: "0.10.0"}[format]
	_, err := proc.Output(p.broker.java(t, "kafka.admin.ConfigCommand", "--zookeeper", p.broker.zookeeper.String(),
		"--alter", "--entity-type", "topics", "--entity-name", p.Topic(), "--add-config", "message.format.version="+release))
	if err != nil {
		t.Fatal(err)
	}
	suite.WaitFor(t, func() error {
		p.Append(t, batch.None, batch.Sample(1))
		if log := p.Stored(t); log[len(log)-1].Format != format {
			return fmt.Errorf("%s is not yet stored as %v", p.Topic(), format)
		}
		return nil
	})
}
