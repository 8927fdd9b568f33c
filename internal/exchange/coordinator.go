package exchange

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/upstream"
)

const (
	// A client this old has never heard of a coordinator that is loading or has
	// moved, so kproxy waits for it, well within a client's usual 30 s.
	coordinatorPatience = 10 * time.Second
	// askPatience leaves time to look for the coordinator again, which may have moved.
	askPatience      = 5 * time.Second
	coordinatorPause = 100 * time.Millisecond
)

// coordinator is where a client last found a group's coordinator.
type coordinator struct {
	group, address string
	warned         time.Time
	// conn leads to connAddress. It is kept, since a client may commit after every message.
	conn        *upstream.Conn
	connAddress string
}

func (c *coordinator) close() {
	if c.conn != nil {
		c.conn.Close()
	}
	c.conn, c.connAddress = nil, ""
}

// atCoordinator takes a translated request to its group's coordinator, which
// its sender knows nothing of. Repeating one is harmless.
func (x *exchange) atCoordinator(group string, req kmsg.Request, fit func(kmsg.Response)) error {
	resp, err := x.chaseCoordinator(group, req)
	if err != nil {
		return err
	}
	fit(resp)
	x.fitThrottle(resp)
	return x.answer(resp)
}

// chaseCoordinator returns the coordinator's reply, or else the last refusal.
func (x *exchange) chaseCoordinator(group string, req kmsg.Request) (kmsg.Response, error) {
	if x.client.coordinator.group != group {
		x.client.coordinator.group, x.client.coordinator.address = group, ""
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
		if x.client.login.begun || !retriable || !time.Now().Before(deadline) {
			x.warnOfCoordinator(address, refusal)
			return resp, nil
		}
		if x.client.coordinator.address = address; first {
			continue
		}
		if err := x.client.conn.Sleep(coordinatorPause); err != nil {
			return nil, err
		}
	}
}

// askCoordinator asks the client's own broker, unless a better one is known and
// answers.
func (x *exchange) askCoordinator(req kmsg.Request) (kmsg.Response, error) {
	if c := &x.client.coordinator; c.address != "" {
		resp := req.ResponseKind()
		if err := x.askOnCoordinatorConn(c, req, resp); err == nil {
			return resp, nil
		}
		c.close()
		c.address = ""
	}
	resp := req.ResponseKind()
	return resp, x.ask(req, decodeInto(resp, req.GetVersion()))
}

// askOnCoordinatorConn has this client's identity, but not the SASL login that it may have made itself.
func (x *exchange) askOnCoordinatorConn(c *coordinator, req kmsg.Request, resp kmsg.Response) (err error) {
	if err := x.client.conn.AwaitReply(x.client.conn.Latest()); err != nil { // so that it overtakes none
		return err
	}
	ctx, cancel := context.WithTimeout(x.client.conn.Context(), askPatience)
	defer cancel()
	if c.connAddress != c.address {
		c.close()
		if c.conn, err = x.client.broker.DialOther(ctx, c.address); err != nil {
			return err
		}
		c.connAddress = c.address
	}
	return c.conn.Ask(ctx, x.header.ClientID, req, resp)
}

// findCoordinator returns the coordinator's address, or "" while there is none.
// On a new cluster, asking is what creates one.
func (x *exchange) findCoordinator(group string) (address string, retriable bool, _ error) {
	req, resp := kmsg.NewPtrFindCoordinatorRequest(), kmsg.NewPtrFindCoordinatorResponse()
	req.CoordinatorKey = group
	if err := x.ask(req, decodeInto(resp, req.Version)); err != nil {
		return "", false, err
	}
	if refusal := kerr.ErrorForCode(resp.ErrorCode); refusal != nil {
		return "", kerr.IsRetriable(refusal), nil
	}
	return net.JoinHostPort(resp.Host, strconv.Itoa(int(resp.Port))), true, nil
}

func (x *exchange) warnOfCoordinator(address string, refusal error) {
	if time.Since(x.client.coordinator.warned) < faultLogPeriod {
		return
	}
	x.client.coordinator.warned = time.Now()
	why := "kproxy could not reach the group's coordinator"
	if x.client.login.begun {
		why = "kproxy cannot repeat this client's SASL login at the group's coordinator; connect the client to that broker"
	}
	x.client.log.Warn("an offset request in v0 did not reach its coordinator", "client_id", x.header.ClientID, "api", x.header.Key.Name(),
		"group", x.client.coordinator.group, "coordinator", address, "error", refusal, "reason", why)
}
