package brokertest

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// manners are how a broker treats connections, whatever they ask. Broker.mu guards them.
type manners struct {
	clusterID *string
	// resumed is nil unless the broker is paused.
	resumed    chan struct{}
	refuses    func(accepted, open int) bool
	wantsLogin bool

	accepted, failedLogins int
}

// SetClusterID makes Metadata name a cluster.
func (b *Broker) SetClusterID(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.clusterID = &id
}

// Pause is like SIGSTOP until the result is called: connections are accepted, and
// nothing is answered, not even TLS or a half-close.
func (b *Broker) Pause() (resume func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	resumed := make(chan struct{})
	b.resumed = resumed
	return sync.OnceFunc(func() { close(resumed) })
}

func (b *Broker) awaitResumed() {
	b.mu.Lock()
	resumed := b.resumed
	b.mu.Unlock()
	if resumed != nil {
		select {
		case <-resumed:
		case <-b.closed:
		}
	}
}

// Refuse makes the broker hang up on a new connection if refuses says so, given
// how many came before it and how many of those are open.
func (b *Broker) Refuse(refuses func(accepted, open int) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refuses = refuses
}

// Accepted counts the connections so far.
func (b *Broker) Accepted() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.accepted
}

// WantLogin makes the broker hang up, as Kafka does, on any request before
// SaslAuthenticate other than SaslHandshake and a single ApiVersions.
func (b *Broker) WantLogin() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wantsLogin = true
}

// FailedLogins counts those hang-ups.
func (b *Broker) FailedLogins() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failedLogins
}

// login is how far one connection has come.
type login struct{ askedVersions, done bool }

func (m *manners) allows(l *login, key kmsg.Key) bool {
	switch {
	case !m.wantsLogin, l.done, key == kmsg.SASLHandshake:
	case key == kmsg.SASLAuthenticate:
		l.done = true
	case key == kmsg.ApiVersions && !l.askedVersions:
		l.askedVersions = true
	default:
		m.failedLogins++
		return false
	}
	return true
}

// AsKafka08 makes the broker hang up on ApiVersions, and answer every Metadata in v0.
func (b *Broker) AsKafka08() {
	b.Handle(kmsg.ApiVersions, func(r *Request) { r.Conn.Close() })
	b.Handle(kmsg.Metadata, func(r *Request) {
		r.ReplyRaw(ReplyFrame(r.CorrelationID, b.metadata(r.Body.(*kmsg.MetadataRequest))))
	})
}

// AsKafka09 is AsKafka08, but the broker ignores ApiVersions.
func (b *Broker) AsKafka09() {
	b.AsKafka08()
	b.Handle(kmsg.ApiVersions, func(*Request) {})
}
