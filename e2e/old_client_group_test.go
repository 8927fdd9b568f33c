//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// oldCommitters adds a client that reads format v2, yet sends OffsetCommit v1.
var oldCommitters = append(slices.Clone(oldClients), oldClient{Client: client.Sarama138As21, format: batch.V2})

var twoPartitionsOnOneBroker = kafka.TopicSpec{Replicas: [][]int32{{1}, {1}}}

func TestOldConsumerResumesWhereItsGroupCommitted(t *testing.T) {
	t.Parallel()
	forEachOnKafka4(t, oldCommitters, func(t *testing.T, c oldClient, cluster *kafka.Cluster) {
		partitions := cluster.CreateTopic(t, twoPartitionsOnOneBroker)
		config := client.Config{Bootstrap: kproxy.Start(t, cluster.Addr(), "").Addr, Topic: partitions[0].Topic, Group: cluster.NewGroup(t)}
		for _, run := range []string{"first run", "after a restart"} {
			records := c.format.Keep(appendToEach(t, partitions))
			consumer := c.Consumer(t, config)
			wantRecordsInAnyOrder(t, run, consumer.Read(len(records)), records)
			consumer.Commit()
			consumer.Close()
			wantCommittedToTheEnd(t, cluster, config.Group, partitions)
		}
	})
}

func TestOldConsumersShareATopicAsTheyJoinAndLeave(t *testing.T) {
	t.Parallel()
	canJoin := slices.DeleteFunc(slices.Clone(oldCommitters), func(c oldClient) bool { return c.Name == client.Sarama123.Name })
	forEachOnKafka4(t, canJoin, func(t *testing.T, c oldClient, cluster *kafka.Cluster) {
		partitions := cluster.CreateTopic(t, twoPartitionsOnOneBroker)
		config := client.Config{Bootstrap: kproxy.Start(t, cluster.Addr(), "").Addr, Topic: partitions[0].Topic, Group: cluster.NewGroup(t)}

		// Once the group has settled, its members must read new records in equal shares, each once.
		share := func(what string, members ...client.Consumer) {
			t.Helper()
			got := make([][]batch.Record, len(members))
			poll := func() {
				for i, member := range members {
					got[i] = append(got[i], member.Poll()...)
				}
			}
			suite.WaitFor(t, func() error {
				poll()
				return groupIsStable(t, cluster, config.Group, len(members))
			})
			records := c.format.Keep(appendToEach(t, partitions))
			suite.WaitFor(t, func() error {
				poll()
				for i := range members {
					if len(got[i]) < len(records)/len(members) {
						return fmt.Errorf("%s: member %d has only %d records of %d", what, i, len(got[i]), len(records))
					}
				}
				return nil
			})
			wantRecordsInAnyOrder(t, what, slices.Concat(got...), records)
			for _, member := range members {
				member.Commit()
			}
		}

		first := c.Consumer(t, config)
		share("alone", first)
		second := c.Consumer(t, config)
		share("together", first, second)
		first.Close()
		share("after the first has left", second)
	})
}

func groupIsStable(t *testing.T, cluster *kafka.Cluster, group string, members int) error {
	t.Helper()
	conn := kafka.Dial(t, cluster.Addr())
	defer conn.Close()
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups = []string{group}
	if got := kafka.Do[*kmsg.DescribeGroupsResponse](conn, req).Groups[0]; got.State != "Stable" || len(got.Members) != members {
		return fmt.Errorf("the group is %s with %d members, want Stable with %d", got.State, len(got.Members), members)
	}
	return nil
}

func wantCommittedToTheEnd(t *testing.T, cluster *kafka.Cluster, group string, partitions []*kafka.Partition) {
	t.Helper()
	conn := kafka.Dial(t, cluster.Addr())
	defer conn.Close()
	for _, p := range partitions {
		req := kmsg.NewPtrOffsetFetchRequest()
		req.Version, req.Group = 2, group
		req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}}
		got := kafka.Do[*kmsg.OffsetFetchResponse](conn, req).Topics[0].Partitions[0]
		wantEqual(t, fmt.Sprint("offset committed for partition ", p.Index), got.Offset, int64(len(batch.Records(p.Stored(t)))))
	}
}
