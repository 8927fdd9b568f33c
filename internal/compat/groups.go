package compat

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func raiseJoinGroup(req *kmsg.JoinGroupRequest, _ int16) func(*kmsg.JoinGroupResponse) {
	if req.Version == 0 {
		req.RebalanceTimeoutMillis = req.SessionTimeoutMillis
	}
	return nil
}

// raiseOffsetFetch reports a missing offset as v0 did, with an error.
func raiseOffsetFetch(*kmsg.OffsetFetchRequest, int16) func(*kmsg.OffsetFetchResponse) {
	return func(resp *kmsg.OffsetFetchResponse) {
		for _, t := range resp.Topics {
			for i := range t.Partitions {
				if p := &t.Partitions[i]; p.ErrorCode == 0 && p.Offset == -1 {
					p.ErrorCode = kerr.UnknownTopicOrPartition.Code
				}
			}
		}
	}
}

// StrayGroup returns the group of a request whose sender does not know that it
// must reach the group's coordinator. Version 0 kept offsets in ZooKeeper, so
// any broker would do.
func StrayGroup(req kmsg.Request) (string, bool) {
	switch r := req.(type) {
	case *kmsg.OffsetCommitRequest:
		return r.Group, r.Version == 0
	case *kmsg.OffsetFetchRequest:
		return r.Group, r.Version == 0
	default:
		return "", false
	}
}

// CoordinatorError returns the error, if any, with which the reply to such a
// request says that the coordinator is elsewhere or not ready.
func CoordinatorError(resp kmsg.Response) error {
	var codes []int16
	switch r := resp.(type) {
	case *kmsg.OffsetCommitResponse:
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				codes = append(codes, p.ErrorCode)
			}
		}
	case *kmsg.OffsetFetchResponse:
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				codes = append(codes, p.ErrorCode)
			}
		}
	}
	for _, code := range codes {
		if code == kerr.NotCoordinator.Code || code == kerr.CoordinatorNotAvailable.Code || code == kerr.CoordinatorLoadInProgress.Code {
			return kerr.ErrorForCode(code)
		}
	}
	return nil
}
