// Package exchange decides what happens to one request and its reply. It owns
// no sockets: it works through the Relay that its caller provides.
package exchange

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/budget"
	"kproxy/internal/compat"
)

// Frame is a whole request or reply.
type Frame struct {
	Bytes []byte
	// Pieces take the place of Bytes in a reply for the client, if that saves
	// copying it. Such a reply has no Delay.
	Pieces [][]byte
	// Lease pays for either. It is nil for a small frame of kproxy's own.
	Lease *budget.Lease
	// Delay is how long a reply is held back. It must acknowledge nothing: a client
	// that tired of waiting would write again.
	Delay time.Duration
	// Throttle is how long after a reply the client's next request stays unread.
	Throttle time.Duration
}

// Edit turns the broker's reply into the client's, under the same lease. It
// runs on the relay's reply goroutine.
type Edit func(reply Frame) (Frame, error)

// Relay is a client's connection and its broker connection. Its methods are
// for the goroutine that reads requests, and those that take a Frame release it.
//
// Pipelined requests join a queue, and their replies are written in order. A
// nil Edit streams the reply untouched. Exclusive calls wait until that queue
// is empty, so they can be followed like sequential code.
type Relay interface {
	// Stream forwards the current request as it arrives. It is pipelined.
	Stream(edit Edit) error
	// Read returns the current request whole, in place of Stream.
	Read() (Frame, error)
	// Send forwards a request. It is pipelined.
	Send(request Frame, edit Edit) error
	// SendOneWay forwards a request that the broker will not answer.
	SendOneWay(request Frame) error
	// RoundTrip returns the broker's reply to a request. It is exclusive.
	RoundTrip(key kmsg.Key, request Frame) (Frame, error)
	// AskElsewhere makes a round trip to another broker, on a connection that has
	// this client's identity, but not the SASL login that it may have made itself.
	AskElsewhere(address string, req kmsg.Request, resp kmsg.Response) error
	// Draining reports whether requests that need a reply get ErrDraining.
	Draining() bool
	// Sleep waits, unless the connection ends first.
	Sleep(time.Duration) error
	// Answer replies to the current request. It is exclusive.
	Answer(reply Frame) error
	// StreamToken forwards the client's next frame, a SASL token without a
	// header, and the broker's token in return.
	StreamToken() error
	// StreamTokensUntilRequest passes tokens both ways, however many, until the
	// client's next frame is a request.
	StreamTokensUntilRequest() error
	// Admit returns once the broker is known to serve this connection, and to be of
	// the right cluster. It may be exclusive, and works while draining too.
	// told is what the broker has answered to this client's ApiVersions, or nil.
	Admit(told compat.Versions, loggedIn bool) error
	// BrokerVersions returns what the broker serves. Before Admit it may be out
	// of date, or empty.
	BrokerVersions() compat.Versions
}

// Router maps a broker's address to the one that clients must use.
type Router interface {
	// Advertise fails for a broker that cannot be given an address.
	Advertise(node int32, host string, port int32) (string, int32, error)
	// Unroutable reports whether that is how things stand for a broker.
	Unroutable(node int32) bool
	// Listed is told of all the brokers that the cluster has now.
	Listed(brokers []kmsg.MetadataResponseBroker)
}

var (
	// ErrDraining is a Relay's refusal of a request whose reply could no longer
	// be delivered. The request is not forwarded, and the connection goes on.
	ErrDraining = errors.New("the connection is draining")
	// ErrUnsupported marks a request in a version that cannot be relayed.
	ErrUnsupported = errors.New("unsupported version")
	// ErrBadReply marks a reply that cannot be parsed.
	ErrBadReply = errors.New("bad reply from the broker")
	// ErrRefused ends a connection, which is the only way to report a failed
	// write to a producer that asked for no acknowledgement.
	ErrRefused = errors.New("a write with acks=0 was refused")
)
