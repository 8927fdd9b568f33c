package compat

import "github.com/twmb/franz-go/pkg/kmsg"

func raiseJoinGroup(req *kmsg.JoinGroupRequest) func(*kmsg.JoinGroupResponse) {
	if req.Version == 0 {
		req.RebalanceTimeoutMillis = req.SessionTimeoutMillis
	}
	return nil
}
