//go:build e2e

package bench

import (
	"testing"

	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/suite"
)

var brokerSettings = map[string]string{
	// Kafka's defaults, where the test rig has smaller ones.
	"num.network.threads":          "3",
	"num.io.threads":               "8",
	"log.index.size.max.bytes":     "10485760",
	"log.cleaner.backoff.ms":       "15000",
	"broker.heartbeat.interval.ms": "2000",

	// These bound the use of the disk.
	"log.retention.bytes":             "2147483648",
	"log.retention.check.interval.ms": "5000",
	"log.segment.delete.delay.ms":     "100",
	"log.initial.task.delay.ms":       "100",

	// One cipher for whichever proxy connects.
	"ssl.cipher.suites": "TLS_AES_128_GCM_SHA256",
}

var latest, last3 = sharedBroker(kafka.Latest), sharedBroker(kafka.Last3)

func sharedBroker(version kafka.Version) func(testing.TB) *kafka.Cluster {
	return suite.Shared(func(t testing.TB) *kafka.Cluster {
		return kafka.Start(t, kafka.Options{
			Version: version, Brokers: 1, FullSpeed: true, Listeners: []kafka.Listener{kafka.TLS}, Settings: brokerSettings,
		})
	})
}

// topic creates partitions that go with the row. Every broker has a replica, and they lead in turn.
func (r *run) topic(cluster *kafka.Cluster, partitions int, config map[string]string) []*kafka.Partition {
	spec := kafka.TopicSpec{Settings: config}
	for i := range partitions {
		var replicas []int32
		for j := range cluster.Brokers {
			replicas = append(replicas, cluster.Brokers[(i+j)%len(cluster.Brokers)].ID)
		}
		spec.Replicas = append(spec.Replicas, replicas)
	}
	created := cluster.CreateTopic(r, spec)
	r.Cleanup(func() { cluster.DeleteTopic(r, created[0].Topic) })
	return created
}

// warmed holds the kinds of work that the brokers have had time to compile.
var warmed = map[string]bool{}

// warmUps returns how many rounds to discard: more when a kind of work is new to the JIT.
func (r *run) warmUps(kind string) int {
	if warmed[kind] {
		return min(1, r.warmUp)
	}
	warmed[kind] = true
	return r.warmUp
}
