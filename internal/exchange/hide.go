package exchange

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// noNode is Kafka's id for no broker, and also its port and its leader epoch.
	noNode = -1
	// metadataListenerError is the first Metadata version whose clients know LISTENER_NOT_FOUND.
	metadataListenerError = 6
)

// nodeSet is the few brokers of a reply that cannot be given an address.
type nodeSet []int32

func (s nodeSet) has(node int32) bool { return slices.Contains(s, node) }

// hide makes resp what Kafka would send if those brokers lacked the client's
// listener. Clients then use the others, and retry the rest.
func (s nodeSet) hide(resp kmsg.Response) {
	switch r := resp.(type) {
	case *kmsg.MetadataResponse:
		s.hideInMetadata(r)
	case *kmsg.DescribeClusterResponse:
		r.Brokers = slices.DeleteFunc(r.Brokers, func(b kmsg.DescribeClusterResponseBroker) bool { return s.has(b.NodeID) })
		if s.has(r.ControllerID) {
			r.ControllerID = noNode
			if i := slices.IndexFunc(r.Brokers, func(b kmsg.DescribeClusterResponseBroker) bool { return !b.IsFenced }); i >= 0 {
				r.ControllerID = r.Brokers[i].NodeID
			}
		}
	case *kmsg.FindCoordinatorResponse:
		if r.Version < 4 {
			r.ErrorCode, r.ErrorMessage = kerr.CoordinatorNotAvailable.Code, noAddress(r.NodeID)
			r.NodeID, r.Host, r.Port = noNode, "", noNode
		}
		for i := range r.Coordinators {
			if c := &r.Coordinators[i]; s.has(c.NodeID) {
				c.ErrorCode, c.ErrorMessage = kerr.CoordinatorNotAvailable.Code, noAddress(c.NodeID)
				c.NodeID, c.Host, c.Port = noNode, "", noNode
			}
		}
	default:
		s.hideInHints(resp)
	}
}

func noAddress(node int32) *string {
	return new(fmt.Sprintf("kproxy has no address for broker %d", node))
}

func (s nodeSet) hideInMetadata(r *kmsg.MetadataResponse) {
	r.Brokers = slices.DeleteFunc(r.Brokers, func(b kmsg.MetadataResponseBroker) bool { return s.has(b.NodeID) })
	// KRaft names any live broker here, since each forwards to the real controller.
	// Given none, some admin clients give up.
	if s.has(r.ControllerID) && len(r.Brokers) > 0 {
		r.ControllerID = r.Brokers[0].NodeID
	}
	for _, t := range r.Topics {
		for i := range t.Partitions {
			s.hideInPartition(&t.Partitions[i], r.Version)
		}
	}
}

func (s nodeSet) hideInPartition(p *kmsg.MetadataResponseTopicPartition, version int16) {
	for _, replica := range p.Replicas {
		if s.has(replica) && !slices.Contains(p.OfflineReplicas, replica) {
			p.OfflineReplicas = append(p.OfflineReplicas, replica)
		}
	}
	// Clients of v0 look up every replica in the list of brokers, and fail if one is not there.
	if version == 0 && slices.ContainsFunc(p.Replicas, s.has) {
		p.Replicas, p.ISR = slices.DeleteFunc(p.Replicas, s.has), slices.DeleteFunc(p.ISR, s.has)
		if p.ErrorCode == 0 {
			p.ErrorCode = kerr.ReplicaNotAvailable.Code
		}
	}
	if s.has(p.Leader) {
		p.Leader, p.ErrorCode = noNode, kerr.LeaderNotAvailable.Code
		// The other error makes sarama fail calls for the topic's sound partitions too.
		if version >= metadataListenerError {
			p.ErrorCode = kerr.ListenerNotFound.Code
		}
	}
}

// hideInHints leaves the error that came with a hint, which sends the client to Metadata.
func (s nodeSet) hideInHints(resp kmsg.Response) {
	forget := func(leader, epoch *int32) {
		if s.has(*leader) {
			*leader, *epoch = noNode, noNode
		}
	}
	switch r := resp.(type) {
	case *kmsg.ProduceResponse:
		r.Brokers = slices.DeleteFunc(r.Brokers, func(b kmsg.ProduceResponseBroker) bool { return s.has(b.NodeID) })
		for _, t := range r.Topics {
			for i := range t.Partitions {
				forget(&t.Partitions[i].CurrentLeader.LeaderID, &t.Partitions[i].CurrentLeader.LeaderEpoch)
			}
		}
	case *kmsg.FetchResponse:
		r.Brokers = slices.DeleteFunc(r.Brokers, func(b kmsg.FetchResponseBroker) bool { return s.has(b.NodeID) })
		for _, t := range r.Topics {
			for i := range t.Partitions {
				forget(&t.Partitions[i].CurrentLeader.LeaderID, &t.Partitions[i].CurrentLeader.LeaderEpoch)
			}
		}
	case *kmsg.ShareFetchResponse:
		r.NodeEndpoints = slices.DeleteFunc(r.NodeEndpoints, func(b kmsg.ShareFetchResponseNodeEndpoint) bool { return s.has(b.NodeID) })
		for _, t := range r.Topics {
			for i := range t.Partitions {
				forget(&t.Partitions[i].CurrentLeader.LeaderID, &t.Partitions[i].CurrentLeader.LeaderEpoch)
			}
		}
	case *kmsg.ShareAcknowledgeResponse:
		r.NodeEndpoints = slices.DeleteFunc(r.NodeEndpoints, func(b kmsg.ShareAcknowledgeResponseNodeEndpoint) bool { return s.has(b.NodeID) })
		for _, t := range r.Topics {
			for i := range t.Partitions {
				forget(&t.Partitions[i].CurrentLeader.LeaderID, &t.Partitions[i].CurrentLeader.LeaderEpoch)
			}
		}
	}
}

// dropsReplica reports whether a leader's advice to read from a follower must be
// taken back, because that has no address.
func (c *Client) dropsReplica(node int32) bool {
	if node < 0 || !c.shared.Router.Unroutable(node) {
		return false
	}
	c.unroutableReplica.Store(new(node))
	return true
}

// dropUnroutableReplicas reports whether there was any such advice.
func (c *Client) dropUnroutableReplicas(r *kmsg.FetchResponse) (dropped bool) {
	for _, t := range r.Topics {
		for i := range t.Partitions {
			if p := &t.Partitions[i]; c.dropsReplica(p.PreferredReadReplica) {
				p.PreferredReadReplica, dropped = noNode, true
			}
		}
	}
	return dropped
}

// dropsRack reports whether a fetch must go without its rack, or the leader would
// repeat that advice, which it sends in place of records.
func (c *Client) dropsRack() bool {
	replica := c.unroutableReplica.Load()
	return replica != nil && c.shared.Router.Unroutable(*replica)
}
