package kafka

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/suite"
)

// TopicSpec describes a topic. The zero value is one partition on node 1.
type TopicSpec struct {
	// Prefix starts the name, for rules to match. A number makes it unique.
	Prefix string
	// Name, if set, is the whole name: that of a topic in another cluster.
	Name string
	// Replicas lists each partition's node ids, leader first.
	Replicas [][]int32
	Settings map[string]string
}

// Partition is one partition of a topic that a test created.
type Partition struct {
	Topic   string
	TopicID [16]byte
	Index   int32

	cluster  *Cluster
	replicas []int32 // leader first
}

var topicCount atomic.Int32

// TopicName returns a name that no topic has had.
func TopicName(prefix string) string {
	return fmt.Sprintf("%s-%d", cmp.Or(prefix, "topic"), topicCount.Add(1))
}

// CreateTopic creates a topic and waits until its leaders serve it.
func (c *Cluster) CreateTopic(t testing.TB, spec TopicSpec) []*Partition {
	t.Helper()
	if spec.Replicas == nil {
		spec.Replicas = [][]int32{{1}}
	}
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic = cmp.Or(spec.Name, TopicName(spec.Prefix))
	topic.NumPartitions, topic.ReplicationFactor = -1, -1
	for i, replicas := range spec.Replicas {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment,
			kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: replicas})
	}
	for name, value := range spec.Settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version, req.Topics = 7, []kmsg.CreateTopicsRequestTopic{topic}
	created := ask[*kmsg.CreateTopicsResponse](t, c.Broker(1), req).Topics[0]
	MustSucceed(t, "create "+topic.Topic, created.ErrorCode)

	var partitions []*Partition
	for i, replicas := range spec.Replicas {
		p := &Partition{Topic: topic.Topic, TopicID: created.TopicID, Index: int32(i), cluster: c, replicas: replicas}
		p.awaitLeader(t)
		partitions = append(partitions, p)
	}
	return partitions
}

// DeleteTopic deletes a topic. Its files go later.
func (c *Cluster) DeleteTopic(t testing.TB, name string) {
	t.Helper()
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.Version, req.TopicNames = 5, []string{name}
	MustSucceed(t, "delete "+name, ask[*kmsg.DeleteTopicsResponse](t, c.Broker(1), req).Topics[0].ErrorCode)
}

// NewPartition creates a topic of one partition on node 1, with default settings.
func (c *Cluster) NewPartition(t testing.TB) *Partition {
	t.Helper()
	return c.CreateTopic(t, TopicSpec{})[0]
}

// Leader returns the broker that leads the partition.
func (p *Partition) Leader() *Broker { return p.cluster.Broker(p.replicas[0]) }

// Append writes batches straight to the leader.
func (p *Partition) Append(t testing.TB, batches ...batch.Batch) {
	t.Helper()
	conn := Dial(t, p.Leader().Addr)
	defer conn.Close()
	for _, b := range batches {
		conn.MustProduce(9, p, b.Encode())
	}
}

// Stored reads the whole log straight from the leader.
func (p *Partition) Stored(t testing.TB) []batch.Batch {
	t.Helper()
	conn := Dial(t, p.Leader().Addr)
	defer conn.Close()
	return conn.ReadLog(11, p)
}

// Trim deletes the records before an offset.
func (p *Partition) Trim(t testing.TB, offset int64) {
	t.Helper()
	req := kmsg.NewPtrDeleteRecordsRequest()
	req.Topics = []kmsg.DeleteRecordsRequestTopic{{
		Topic:      p.Topic,
		Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.Index, Offset: offset}},
	}}
	MustSucceed(t, "trim "+p.Topic, ask[*kmsg.DeleteRecordsResponse](t, p.Leader(), req).Topics[0].Partitions[0].ErrorCode)
}

// AwaitInSync waits until every broker holds all the replicas to be in sync.
func (p *Partition) AwaitInSync(t testing.TB) {
	t.Helper()
	for _, b := range p.cluster.Brokers {
		suite.WaitFor(t, func() error {
			known := ask[*kmsg.MetadataResponse](t, b, MetadataRequest(9, p.Topic)).Topics[0].Partitions
			if !slices.ContainsFunc(known, func(k kmsg.MetadataResponseTopicPartition) bool {
				return k.Partition == p.Index && len(k.ISR) == len(p.replicas)
			}) {
				return fmt.Errorf("broker %d knows of replicas of %s that lag: %+v", b.ID, p.Topic, known)
			}
			return nil
		})
	}
}

// MoveLeader makes a broker the leader, first adding it as a replica if need
// be, and waits until the whole cluster knows.
func (p *Partition) MoveLeader(t testing.TB, to int32) {
	t.Helper()
	others := slices.DeleteFunc(slices.Clone(p.replicas), func(id int32) bool { return id == to })
	p.replicas = append([]int32{to}, others...)

	assign := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	assign.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic:      p.Topic,
		Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: p.Index, Replicas: p.replicas}},
	}}
	assigned := ask[*kmsg.AlterPartitionAssignmentsResponse](t, p.Leader(), assign)
	MustSucceed(t, "reassign "+p.Topic, assigned.Topics[0].Partitions[0].ErrorCode)

	elect := kmsg.NewPtrElectLeadersRequest()
	elect.Version = 2
	elect.Topics = []kmsg.ElectLeadersRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}}
	suite.WaitFor(t, func() error { // It fails until the new leader is in sync.
		code := ask[*kmsg.ElectLeadersResponse](t, p.Leader(), elect).Topics[0].Partitions[0].ErrorCode
		if code == kerr.ElectionNotNeeded.Code { // The cluster's own rebalancing came first.
			return nil
		}
		return kerr.ErrorForCode(code)
	})
	p.awaitLeader(t)
}

// awaitLeader waits until every broker names the leader, and it alone serves.
func (p *Partition) awaitLeader(t testing.TB) {
	t.Helper()
	for _, b := range p.cluster.Brokers {
		suite.WaitFor(t, func() error {
			known := ask[*kmsg.MetadataResponse](t, b, MetadataRequest(9, p.Topic)).Topics[0].Partitions
			if !slices.ContainsFunc(known, func(k kmsg.MetadataResponseTopicPartition) bool {
				return k.Partition == p.Index && k.Leader == p.Leader().ID
			}) {
				return fmt.Errorf("broker %d does not know that %d leads %s: %+v", b.ID, p.Leader().ID, p.Topic, known)
			}
			code := ask[*kmsg.ListOffsetsResponse](t, b, ListOffsetsRequest(5, p, LatestOffset)).Topics[0].Partitions[0].ErrorCode
			if (code == 0) != (b == p.Leader()) {
				return fmt.Errorf("broker %d answers %d for %s, which %d leads", b.ID, code, p.Topic, p.Leader().ID)
			}
			return nil
		})
	}
}
