//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// onEachBroker gives a topic a partition on each of three brokers.
var onEachBroker = kafka.TopicSpec{Prefix: "orders", Replicas: [][]int32{{1}, {2}, {3}}}

// appendToEach writes a gzip batch to each partition, and returns the new records.
func appendToEach(t *testing.T, partitions []*kafka.Partition) []batch.Record {
	t.Helper()
	var added []batch.Record
	for _, p := range partitions {
		before := len(batch.Records(p.Stored(t)))
		added = append(added, fill(t, p, batch.Gzip)[before:]...)
	}
	return added
}

func TestNextGroupMemberResumesWhereTheLastCommitted(t *testing.T) {
	t.Parallel()
	for _, kind := range []struct {
		name     string
		protocol client.GroupProtocol
		clients  []client.Client
		newGroup func(*kafka.Cluster, testing.TB) string
	}{
		{"classic", client.Classic, mainClients, (*kafka.Cluster).NewGroup},
		{"broker-assigned", client.BrokerAssigned, []client.Client{client.Franz, client.Java}, (*kafka.Cluster).NewGroup},
		{"share", client.Share, []client.Client{client.Franz, client.Java}, (*kafka.Cluster).NewShareGroup},
	} {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			forEach(t, kind.clients, func(t *testing.T, c client.Client) {
				cluster := threeBrokers(t)
				partitions := cluster.CreateTopic(t, onEachBroker)
				// Newer groups name the topic only by its id.
				proxy := kproxy.Start(t, cluster.Addr(), `rules: [{topics: ["orders-*"], fetch: {codec: lz4}}]`)
				config := client.Config{
					Bootstrap: proxy.Addr, Topic: partitions[0].Topic,
					Group: kind.newGroup(cluster, t), GroupProtocol: kind.protocol,
				}
				for _, member := range []string{"first member", "next member"} {
					records := appendToEach(t, partitions)
					consumer := c.Consumer(t, config)
					wantRecordsInAnyOrder(t, member, consumer.Read(len(records)), records)
					consumer.Commit()
					consumer.Close()
				}
				proxy.AwaitAtLeast(t, "kproxy_batches_total direction=fetch peer=client codec=lz4", 2*len(partitions))
			})
		})
	}
}

func TestGroupRebalancesAmongDifferentClients(t *testing.T) {
	t.Parallel()
	cluster := threeBrokers(t)
	partitions := cluster.CreateTopic(t, onEachBroker)
	proxy := kproxy.Start(t, cluster.Addr(), recompressing)
	config := client.Config{Bootstrap: proxy.Addr, Topic: partitions[0].Topic, Group: cluster.NewGroup(t)}
	records := appendToEach(t, partitions)

	// Nobody commits, so each member that joins rereads the partitions that it is given.
	var members []client.Consumer
	for _, c := range mainClients {
		newcomer := c.Consumer(t, config)
		suite.WaitFor(t, func() error {
			for _, member := range members {
				member.Poll()
			}
			if len(newcomer.Poll()) == 0 {
				return fmt.Errorf("%s was given no partition", c.Name)
			}
			return nil
		})
		members = append(members, newcomer)
	}

	old := len(records) / len(partitions)
	records = appendToEach(t, partitions)
	owned := make([][]batch.Record, len(members))
	suite.WaitFor(t, func() (err error) {
		for i, member := range members {
			for _, r := range member.Poll() {
				if r.Offset >= int64(old) {
					owned[i] = append(owned[i], r)
				}
			}
			if len(owned[i]) < len(records)/len(members) {
				err = fmt.Errorf("%s has only %d new records", mainClients[i].Name, len(owned[i]))
			}
		}
		return err
	})
	wantRecordsInAnyOrder(t, "the members together", slices.Concat(owned...), records)
}
