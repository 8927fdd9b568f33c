package exchange

import (
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
)

const (
	// A client this old has never heard of a coordinator that is loading or has
	// moved, so kproxy waits for it, well within a client's usual 30 s.
	coordinatorPatience = 10 * time.Second
	coordinatorPause    = 100 * time.Millisecond
)

// coordinator is where a session last found a group's coordinator.
type coordinator struct {
	group, address string
	warned         time.Time
}

// atCoordinator takes a translated request to its group's coordinator, which
// its sender knows nothing of. Repeating one is harmless.
func (x *exchange) atCoordinator(group string, req kmsg.Request, fit func(kmsg.Response)) error {
	resp, err := x.chaseCoordinator(group, req)
	if err != nil {
		return err
	}
	fit(resp)
	return x.answer(resp, compat.Throttle(resp, req.GetVersion()))
}

// chaseCoordinator returns the coordinator's reply, or else the last refusal.
func (x *exchange) chaseCoordinator(group string, req kmsg.Request) (kmsg.Response, error) {
	if x.coordinator.group != group {
		x.coordinator.group, x.coordinator.address = group, ""
	}
	deadline := time.Now().Add(coordinatorPatience)
	for first := true; ; first = false {
		resp, err := x.askCoordinator(req)
		if err != nil {
			return nil, err
		}
		refusal := compat.CoordinatorError(resp)
		if refusal == nil {
			return resp, nil
		}
		address, retriable, err := x.findCoordinator(group)
		if err != nil {
			return nil, err
		}
		if x.loggedIn || !retriable || !time.Now().Before(deadline) {
			x.warnOfCoordinator(address, refusal)
			return resp, nil
		}
		if x.coordinator.address = address; first {
			continue
		}
		if err := x.relay.Sleep(coordinatorPause); err != nil {
			return nil, err
		}
	}
}

// askCoordinator asks the client's own broker, unless a better one is known and
// answers.
func (x *exchange) askCoordinator(req kmsg.Request) (kmsg.Response, error) {
	if address := x.coordinator.address; address != "" {
		resp := req.ResponseKind()
		if err := x.relay.AskElsewhere(address, req, resp); err == nil {
			return resp, nil
		}
		x.coordinator.address = ""
	}
	resp := req.ResponseKind()
	reply, err := x.do(req, resp)
	reply.Lease.Release() // these replies hold no bytes, so none alias it
	return resp, err
}

// findCoordinator returns the coordinator's address, or "" while there is none.
// On a new cluster, asking is what creates one.
func (x *exchange) findCoordinator(group string) (address string, retriable bool, _ error) {
	req, resp := kmsg.NewPtrFindCoordinatorRequest(), kmsg.NewPtrFindCoordinatorResponse()
	req.CoordinatorKey = group
	reply, err := x.do(req, resp)
	if err != nil {
		return "", false, err
	}
	reply.Lease.Release()
	if refusal := kerr.ErrorForCode(resp.ErrorCode); refusal != nil {
		return "", kerr.IsRetriable(refusal), nil
	}
	return net.JoinHostPort(resp.Host, strconv.Itoa(int(resp.Port))), true, nil
}

func (x *exchange) warnOfCoordinator(address string, refusal error) {
	if time.Since(x.coordinator.warned) < faultLogPeriod {
		return
	}
	x.coordinator.warned = time.Now()
	why := "kproxy could not reach the group's coordinator"
	if x.loggedIn {
		why = "kproxy cannot repeat this client's SASL login at the group's coordinator; connect the client to that broker"
	}
	x.log.Warn("an offset request in v0 did not reach its coordinator", "client_id", x.header.ClientID, "api", x.header.Key.Name(),
		"group", x.coordinator.group, "coordinator", address, "error", refusal, "reason", why)
}
