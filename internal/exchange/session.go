package exchange

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/auto"
	"kproxy/internal/clients"
	"kproxy/internal/compat"
	"kproxy/internal/estimate"
	"kproxy/internal/rules"
	"kproxy/internal/wire"
	"kproxy/metrics"
	"kproxy/rewrite"
)

// Shared is what all the sessions of one proxy have in common.
type Shared struct {
	Rules         rules.List
	Rewriter      *rewrite.Rewriter
	Router        Router
	Metrics       *metrics.Metrics
	MaxFrameBytes int
	MaxBatchBytes int
	// Auto must be set if the rules use codec auto. Estimator may be nil.
	Auto      *auto.Controller
	Estimator *estimate.Estimator
	// AlwaysTranslate treats every broker as Kafka 4.
	AlwaysTranslate bool
	Clients         clients.Registry

	topics topicCache
}

// Session is the protocol state of one client connection.
type Session struct {
	*Shared
	relay Relay
	log   *slog.Logger

	// versions is set by whichever goroutine learns them first.
	versions atomic.Pointer[compat.Versions]

	// These belong to the request goroutine.
	client      clients.Identity
	clientRules rules.List
	unresolved  unresolvedIDs
	jumps       jumps
	requestTurn uint
	// smallestLimit is of the partitions that the fetch session has named.
	smallestLimit int32
	// brokerRefusedZstd is set once a broker that converts formats itself has
	// met zstd, which it cannot convert.
	brokerRefusedZstd bool
	// loggedIn is set by a SASL handshake, whatever comes of it.
	loggedIn      bool
	coordinator   coordinator
	produceFaults faultLog

	// These belong to whoever handles a fetch reply, one at a time.
	turn        uint
	fetchFaults faultLog
}

// NewSession starts a session with a client on host.
func (sh *Shared) NewSession(relay Relay, host string, log *slog.Logger) *Session {
	return &Session{
		Shared: sh, relay: relay, log: log, client: clients.Identity{Host: host},
		clientRules: sh.Rules.ForClient(""), jumps: jumps{},
		// A client that reconnects for each fetch must not always start at one partition.
		requestTurn: rand.Uint(), turn: rand.Uint(),
	}
}

// exchange is one request and its reply.
type exchange struct {
	*Session
	header wire.Header
	// who is the session's client, copied for the reply goroutine.
	who clients.Identity
	// rules are those in force for this client when the request was read.
	rules rules.List
	// translated is true if the broker gets another version than the client sent.
	translated bool
	inMetrics  bool
}

// Handle sees the relay's current request on its way. After an error other
// than ErrDraining the connection must end.
func (s *Session) Handle(h wire.Header) error {
	if h.ClientID != s.client.ClientID {
		s.client.ClientID, s.clientRules = h.ClientID, s.Rules.ForClient(h.ClientID)
	}
	x := &exchange{Session: s, header: h, who: s.client, rules: s.clientRules}
	defer x.counted()

	if newest, ok := compat.Newest(h.Key); ok && h.Key != kmsg.ApiVersions && (h.Version < 0 || h.Version > newest) {
		return x.unsupported(fmt.Sprintf("kproxy relays v0 to v%d", newest))
	}
	switch h.Key {
	case kmsg.Produce:
		return x.produce()
	case kmsg.Fetch:
		return x.fetch()
	case kmsg.ShareFetch:
		return x.shareFetch()
	case kmsg.ApiVersions:
		return x.apiVersions()
	case kmsg.SASLHandshake:
		return x.saslHandshake()
	case kmsg.Metadata, kmsg.FindCoordinator, kmsg.DescribeCluster, kmsg.ShareAcknowledge:
		return x.counted().Stream(x.editAddresses)
	default:
		if compat.MayTranslate(h.Key, h.Version) {
			return x.translate()
		}
		return x.counted().Stream(nil)
	}
}

// brokerVersions never changes its answer: a connection leads to one process.
func (s *Session) brokerVersions() (compat.Versions, error) {
	if known := s.versions.Load(); known != nil {
		return *known, nil
	}
	versions, err := s.relay.BrokerVersions()
	if err != nil {
		return nil, err
	}
	return s.setVersions(versions), nil
}

func (s *Session) setVersions(served compat.Versions) compat.Versions {
	if s.AlwaysTranslate {
		served = served.AsKafka4()
	}
	s.versions.Store(&served)
	return served
}

// upstreamVersion returns the broker's versions, and the one for this request.
func (x *exchange) upstreamVersion() (compat.Versions, int16, error) {
	versions, err := x.brokerVersions()
	if err != nil {
		return nil, 0, err
	}
	version, ok := versions.Upstream(x.header.Key, x.header.Version)
	if !ok {
		served := versions[x.header.Key]
		return nil, 0, x.unsupported(fmt.Sprintf("the broker serves v%d to v%d", served.Min, served.Max))
	}
	return versions, version, nil
}

func (x *exchange) unsupported(why string) error {
	return fmt.Errorf("%w: %s v%d: %s", ErrUnsupported, x.header.Key.Name(), x.header.Version, why)
}
