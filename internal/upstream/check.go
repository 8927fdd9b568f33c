package upstream

import (
	"bytes"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/wire"
)

// The first versions of Metadata that can ask for no topics, and that name the cluster.
const metadataNoTopics, metadataClusterID = 1, 2

// Checked reports whether the broker may have requests other than those of a login.
func (c *Conn) Checked() bool { return c.cluster != nil }

// Brokers returns those that the broker listed when the connection was checked.
func (c *Conn) Brokers() []kmsg.MetadataResponseBroker { return c.cluster.Brokers }

// Check makes up for a check that Dial had to put off. Nothing else may be under
// way on the connection, which must end if it fails. A broker that still wants a
// login hangs up, as it would on the client's request.
//
// told is what the broker has told the client on this connection, or nil. Asking
// again would make the broker forget the client's software.
func (c *Conn) Check(ctx context.Context, do RoundTrip, told compat.Versions, loggedIn bool) error {
	if c.Checked() {
		return nil
	}
	if told != nil {
		c.Versions = told
	} else if err := c.askVersions(do); err != nil {
		return err
	}
	if err := c.askCluster(do); err != nil {
		return err
	}
	c.dialer.noteChecked(c, loggedIn)
	return c.dialer.admit(ctx, c)
}

// greet checks a new connection. A wrong guess costs at most the connection.
func (c *Conn) greet(ctx context.Context, guess manner) error {
	if c.dialer.credentials().Options().SASL != nil {
		if err := c.logIn(ctx); err != nil {
			return err
		}
		return c.askCluster(c.ask)
	}
	if guess != listsVersions {
		if err := c.detectOld(guess); err != nil || c.Checked() {
			return err
		}
	}
	if err := c.askVersions(c.ask); err != nil {
		return err
	}
	return c.askCluster(c.ask)
}

// detectOld completes the check if the broker is from before Kafka 0.10, and so
// has no ApiVersions. The proof is that it answers Metadata v1 in the layout of v0.
//
// 0.8 hangs up on ApiVersions, and 0.9 ignores it and answers what follows. Yet
// it goes first unless the broker is likely to be old, since it is the only
// question that a broker answers before a login.
func (c *Conn) detectOld(guess manner) error {
	requests := []kmsg.Request{kmsg.NewPtrApiVersionsRequest(), metadataRequest(metadataNoTopics)}
	if guess == predatesVersions {
		requests = requests[1:]
	}
	if err := c.send(OwnClientID, requests...); err != nil {
		return err
	}
	frame, err := c.receive()
	if err != nil {
		return err
	}
	if id, err := wire.CorrelationID(frame); err != nil {
		return err
	} else if int(id) != len(requests)-1 {
		listing := kmsg.NewPtrApiVersionsResponse()
		if _, err := wire.DecodeReply(frame, listing); err != nil {
			return err
		}
		c.Versions = compat.VersionsOf(listing)
		_, err = c.receive()
		return c.metadataFailed(metadataNoTopics, err)
	}
	resp := kmsg.NewPtrMetadataResponse()
	if body := frame[wire.ReplyHeadLen:]; resp.ReadFrom(body) == nil && bytes.Equal(resp.AppendTo(nil), body) {
		resp.Topics = nil // in v0, asking for none gets all
		c.cluster = resp
	}
	return nil
}

func (c *Conn) askVersions(do RoundTrip) error {
	resp := kmsg.NewPtrApiVersionsResponse()
	if err := do(kmsg.NewPtrApiVersionsRequest(), resp); err != nil {
		return err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return fmt.Errorf("%w: ApiVersions v0: %w", wire.ErrMalformed, err)
	}
	c.Versions = compat.VersionsOf(resp)
	return nil
}

func (c *Conn) askCluster(do RoundTrip) error {
	served, resp := c.Versions[kmsg.Metadata], kmsg.NewPtrMetadataResponse()
	// A controller's listener has no Metadata.
	if version := min(max(metadataClusterID, served.Min), served.Max); version >= metadataNoTopics {
		if err := do(metadataRequest(version), resp); err != nil {
			return c.metadataFailed(version, err)
		}
	}
	c.cluster = resp
	return nil
}

// metadataFailed is for a broker that has just listed its versions. err may be nil.
func (c *Conn) metadataFailed(version int16, err error) error {
	if hungUp(err) && c.Versions.Serves(kmsg.Metadata, version) {
		return fmt.Errorf("%w: %w", ErrWantsLogin, err)
	}
	return err
}

func metadataRequest(version int16) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	req.Version, req.Topics = version, []kmsg.MetadataRequestTopic{}
	return req
}
