package exchange

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/auto"
	"kproxy/internal/clients"
	"kproxy/internal/compat"
	"kproxy/internal/estimate"
	"kproxy/internal/metrics"
	"kproxy/internal/rules"
	"kproxy/internal/wire"
	"kproxy/rewrite"
)

// Shared is what all the sessions of one proxy have in common. Apply must be
// called before the first of them.
type Shared struct {
	Rewriter      *rewrite.Rewriter
	Router        Router
	Metrics       *metrics.Metrics
	MaxFrameBytes int
	MaxBatchBytes int
	// MaxRewrittenBytes bounds the records of a Fetch reply that may be rewritten.
	MaxRewrittenBytes int
	// Estimator may be nil.
	Estimator *estimate.Estimator
	// OwnLogin means that kproxy has logged in on each connection to a broker.
	OwnLogin bool
	Clients  clients.Registry

	settings atomic.Pointer[Settings]
	topics   topicCache
}

// Settings are what may change while sessions run.
type Settings struct {
	Rules rules.List
	// Auto must be set if the rules use codec auto.
	Auto *auto.Controller
	// AlwaysTranslate treats every broker as Kafka 4.
	AlwaysTranslate bool
}

// Apply puts settings in force for the requests that are read from now on.
func (sh *Shared) Apply(settings Settings) { sh.settings.Store(&settings) }

// Settings returns those in force.
func (sh *Shared) Settings() Settings { return *sh.settings.Load() }

// Session is the protocol state of one client connection.
type Session struct {
	*Shared
	relay Relay
	log   *slog.Logger
	zone  *metrics.Zone

	// told has the compat.Versions of the reply to the client's own ApiVersions.
	told atomic.Value
	// unroutableReplica is the last that this consumer was told to read from.
	unroutableReplica atomic.Pointer[int32]

	// These belong to the request goroutine.
	client clients.Identity
	// clientRules are those of seenSettings that can apply to client.
	clientRules  rules.List
	seenSettings *Settings
	unresolved   unresolvedIDs
	jumps        jumps
	lane         lane
	requestTurn  uint
	// smallestLimit is of the partitions that the fetch session has named.
	smallestLimit int32
	// brokerRefusedZstd is set once a broker that converts formats itself has
	// met zstd, which it cannot convert.
	brokerRefusedZstd bool
	// loggedIn is set by a SASL handshake, whatever comes of it.
	loggedIn bool
	// admitted is set once the broker is known to serve this connection.
	admitted bool
	// asKafka4 is the broker's versions for AlwaysTranslate, once they are needed.
	asKafka4      compat.Versions
	coordinator   coordinator
	produceFaults faultLog

	// These belong to whoever handles a fetch reply, one at a time.
	turn        uint
	fetchFaults faultLog
}

// NewSession starts a session with a client on host.
func (sh *Shared) NewSession(relay Relay, host netip.Addr, log *slog.Logger) *Session {
	return &Session{
		Shared: sh, relay: relay, log: log, client: clients.Identity{Host: host.String()}, zone: sh.Metrics.ZoneOf(host),
		jumps: jumps{},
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
	// inForce, and its rules for this client, are from when the request was read.
	inForce *Settings
	rules   rules.List
	// translated is true if the broker gets another version than the client sent.
	translated bool
	inMetrics  bool
}

// Handle sees the relay's current request on its way. After an error other
// than ErrDraining the connection must end.
func (s *Session) Handle(h wire.Header) error {
	if settings := s.settings.Load(); h.ClientID != s.client.ClientID || settings != s.seenSettings {
		s.client.ClientID, s.clientRules, s.seenSettings = h.ClientID, settings.Rules.ForClient(h.ClientID), settings
		s.lane = lane{}
	}
	x := &exchange{Session: s, header: h, who: s.client, inForce: s.seenSettings, rules: s.clientRules}
	defer x.counted()

	if newest, ok := compat.Newest(h.Key); ok && h.Key != kmsg.ApiVersions && (h.Version < 0 || h.Version > newest) {
		return x.unsupported(fmt.Sprintf("kproxy relays v0 to v%d", newest))
	}
	if err := checkSize(h); err != nil {
		return err
	}
	// This comes before kproxy spends memory or a codec on the connection, too.
	if !s.admitted && !precedesLogin(h.Key) {
		told, _ := s.told.Load().(compat.Versions)
		if err := s.relay.Admit(told, s.loggedIn); err != nil {
			return err
		}
		s.admitted = true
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

// brokerVersions returns those that kproxy may send to the broker. They never
// change once a session is admitted: a connection leads to one process.
func (x *exchange) brokerVersions() compat.Versions {
	if !x.inForce.AlwaysTranslate {
		return x.relay.BrokerVersions()
	}
	if x.asKafka4 == nil {
		x.asKafka4 = x.relay.BrokerVersions().AsKafka4()
	}
	return x.asKafka4
}

// upstreamVersion returns the broker's versions, and the one for this request.
func (x *exchange) upstreamVersion() (compat.Versions, int16, error) {
	versions := x.brokerVersions()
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
