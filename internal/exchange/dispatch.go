// Package exchange decides what happens to one request and its reply. It has a
// file for each family of APIs, with the request's handler above the reply's.
//
// A frame that no rule can touch is streamed, and only counted. The others are
// held whole, decoded, edited and encoded again.
package exchange

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/auto"
	"kproxy/internal/clients"
	"kproxy/internal/compat"
	"kproxy/internal/estimate"
	"kproxy/internal/merge"
	"kproxy/internal/metrics"
	"kproxy/internal/relay"
	"kproxy/internal/rules"
	"kproxy/internal/topiccodec"
	"kproxy/internal/upstream"
	"kproxy/internal/usage"
	"kproxy/internal/wire"
	"kproxy/rewrite"
)

var (
	// ErrUnsupported marks a request in a version that cannot be relayed.
	ErrUnsupported = errors.New("unsupported version")
	// ErrBadReply marks a reply that cannot be parsed.
	ErrBadReply = errors.New("bad reply from the broker")
	// ErrRefused ends a connection, which is the only way to report a failed
	// write to a producer that asked for no acknowledgement.
	ErrRefused = errors.New("a write with acks=0 was refused")
)

// Only records need the room of limits.max_frame_bytes. These bounds on the
// other requests are well above any real one.
const (
	// maxBeforeLogin is also a broker's sasl.server.max.receive.size.
	maxBeforeLogin           = 512 << 10
	maxDecodedWithoutRecords = 4 << 20
	maxWithoutRecords        = 16 << 20
)

// longestRebalance is the usual max.poll.interval.ms, for which a group's requests may wait.
const longestRebalance = 5 * time.Minute

// Shared is what all the clients of one proxy have in common. Apply must be
// called before the first of them.
type Shared struct {
	Rewriter      *rewrite.Rewriter
	Router        Router
	Dialer        *upstream.Dialer
	Merger        *merge.Pool
	Metrics       *metrics.Metrics
	TopicCodecs   *topiccodec.Watcher
	Log           *slog.Logger
	MaxFrameBytes int
	// MaxHeldFetchBytes bounds the records of a Fetch reply that is held.
	MaxHeldFetchBytes int
	// SlowReply is how long such a reply may wait, for memory and for its client,
	// before the next is made smaller.
	SlowReply time.Duration
	// Crowded reports whether memory for replies is short.
	Crowded func() bool
	// Estimator may be nil.
	Estimator *estimate.Estimator
	// OwnLogin means that kproxy has logged in on each connection to a broker.
	OwnLogin bool
	Clients  clients.Registry

	settings atomic.Pointer[Settings]
	topics   topicCache
}

// Settings are what may change while clients are connected.
type Settings struct {
	Rules *rules.Table
	// Zones are those that the rules name.
	Zones map[string][]netip.Prefix
	// Auto must be set if the rules use codec auto.
	Auto *auto.Controller
	// AlwaysTranslate treats every broker as Kafka 4.
	AlwaysTranslate bool
	NoTranscode     bool
}

// Apply puts settings in force for the requests that are read from now on.
func (sh *Shared) Apply(settings Settings) { sh.settings.Store(&settings) }

// Settings returns those in force.
func (sh *Shared) Settings() Settings { return *sh.settings.Load() }

// maxRecordBytes is what the records of a frame may come to, with room left
// for the fields around them.
func (sh *Shared) maxRecordBytes() int { return sh.MaxFrameBytes - sh.MaxFrameBytes/8 }

// Client is the protocol state of one client connection.
type Client struct {
	shared *Shared
	conn   *relay.Conn
	broker *upstream.Conn
	log    *slog.Logger
	host   netip.Addr
	zone   string

	// These pass from the reply loop to the request loop.
	// told is the reply to the client's own ApiVersions.
	told atomic.Pointer[compat.Versions]
	// unroutableReplica is the last that this consumer was told to read from.
	unroutableReplica atomic.Pointer[int32]
	fetchLimit        fetchLimit
	// idle is true while records come too seldom for a fetch rule's min_bytes to gather any.
	idle atomic.Bool
	// These are for merged writes.
	producer    merge.Producer
	reopen      relay.Reopen
	undelivered atomic.Int32

	// These belong to the request loop, and to a reply that it has asked for.
	latest wire.Header
	who    clients.Identity
	// name is what who is counted as, or empty until that is needed.
	name string
	// rules are those of settings that can apply to who.
	settings *Settings
	rules    *rules.Matcher
	login    login
	// asKafka4 is the broker's versions for AlwaysTranslate, once they are needed.
	asKafka4    compat.Versions
	lookups     lookups
	lastTopic   string
	consumer    consumer
	coordinator coordinator
	produced    traffic
	order       order
	legalTopic  string
	// requests counts the latest kind of request.
	requests     prometheus.Counter
	requestsKind requestKind
	requestNoted noted[requestKind]

	// These belong to the reply loop.
	replyTurn uint
	// lastFetched is when a held reply last had records.
	lastFetched time.Time
	fetched     traffic
	// acknowledged is for the writes that are counted with their replies, or nil.
	acknowledged *traffic
}

// NewClient returns the state of a client on host. The caller closes it.
func (sh *Shared) NewClient(conn *relay.Conn, broker *upstream.Conn, host netip.Addr, log *slog.Logger) *Client {
	zone := metrics.ZoneOf(sh.Metrics.Zones(), host)
	c := &Client{
		shared: sh, conn: conn, broker: broker, log: log, who: clients.Identity{Host: host.String()}, host: host, zone: zone,
		produced: traffic{flow: sh.Metrics.Flow(metrics.Produce, zone)}, fetched: traffic{flow: sh.Metrics.Flow(metrics.Fetch, zone)},
		// A client that reconnects for each fetch must not always start at one partition.
		consumer: consumer{turn: rand.Uint()}, replyTurn: rand.Uint(),
		producer: merge.Producer{Context: conn.Context(), Left: conn.Left}, order: order{conn: conn},
	}
	c.reopen = c.reopenBroker
	return c
}

// Latest returns the header of the latest request. It is for after the relay has run.
func (c *Client) Latest() wire.Header { return c.latest }

// Close ends what the client has beside its relay.
func (c *Client) Close() { c.coordinator.close() }

// exchange is one request and its reply.
type exchange struct {
	shared *Shared
	client *Client
	header wire.Header
	// These are the client's from when the request was read.
	who      clients.Identity
	name     string
	ownLogin bool
	settings *Settings
	rules    *rules.Matcher
	// versions is what the broker serves, and version the one that it gets.
	versions compat.Versions
	version  int16
	counted  bool
}

// translated reports whether the broker gets another version than the client sent.
func (x *exchange) translated() bool { return x.version != x.header.Version }

// Handle is the relay's Handler of requests.
func (c *Client) Handle(f *relay.Frame) (err error) {
	if c.isToken(f) {
		return c.saslToken(f)
	}
	if f.Header, err = wire.ParseHeader(f.Head(), c.who.ClientID); err != nil {
		return err
	}
	h := f.Header
	c.latest = h
	if settings := c.shared.settings.Load(); h.ClientID != c.who.ClientID || settings != c.settings {
		c.who.ClientID, c.name, c.settings = h.ClientID, "", settings
		c.rules = settings.Rules.ForClient(rules.Client{ID: h.ClientID, Host: c.host, Zone: metrics.ZoneOf(settings.Zones, c.host)})
	}
	if c.name == "" && (h.Key == kmsg.Produce || h.Key == kmsg.Fetch || h.Key == kmsg.ShareFetch) {
		c.name = usage.Name(h.ClientID)
	}
	x := &exchange{shared: c.shared, client: c, header: h, who: c.who, name: c.name, ownLogin: c.login.begun, settings: c.settings, rules: c.rules, version: h.Version}
	defer x.count()
	if err := x.check(); err != nil {
		return err
	}
	if err := x.awaitLogin(); err != nil {
		return err
	}
	x.versions = c.brokerVersions()
	if h.Key != kmsg.Produce || !x.rules.MergesProduce {
		if err := c.order.awaitOwn(h.Version, nil, true); err != nil {
			return err
		}
	}

	switch h.Key {
	case kmsg.Produce:
		return x.produce(f)
	case kmsg.Fetch:
		return x.fetch(f)
	case kmsg.ShareFetch:
		return x.shareFetch(f)
	case kmsg.ApiVersions:
		return x.apiVersions(f)
	case kmsg.SASLHandshake:
		return x.saslHandshake(f)
	case kmsg.Metadata:
		return x.forward(f, nil, x.metadataReply)
	case kmsg.FindCoordinator, kmsg.DescribeCluster, kmsg.ShareAcknowledge:
		return x.forward(f, nil, x.addressReply)
	case kmsg.JoinGroup, kmsg.SyncGroup:
		c.conn.MayWait(longestRebalance)
	}
	if compat.MayTranslate(h.Key, h.Version) {
		return x.translate(f)
	}
	return x.forward(f, nil, relay.Pass)
}

// check refuses a request by its header alone.
func (x *exchange) check() error {
	h := x.header
	if newest, ok := compat.Newest(h.Key); ok && h.Key != kmsg.ApiVersions && (h.Version < 0 || h.Version > newest) {
		return x.unsupported(fmt.Sprintf("kproxy relays v0 to v%d", newest))
	}
	switch {
	case h.Size <= maxBeforeLogin:
	case precedesLogin(h.Key):
		return x.tooLarge(maxBeforeLogin, "before a login")
	case h.Key == kmsg.Produce, APILabel(h.Key) == unknown:
	case h.Key == kmsg.LeaderAndISR, h.Key == kmsg.UpdateMetadata: // a controller lists every partition of the cluster
	case h.Key == kmsg.Fetch && h.Size > maxDecodedWithoutRecords:
		return x.tooLarge(maxDecodedWithoutRecords, "without records")
	case h.Size > maxWithoutRecords:
		return x.tooLarge(maxWithoutRecords, "without records")
	}
	return nil
}

func (x *exchange) tooLarge(limit int, where string) error {
	return fmt.Errorf("%w: a %s request has %d bytes, where the limit %s is %d", wire.ErrMalformed, x.header.Key.Name(), x.header.Size, where, limit)
}

func (x *exchange) unsupported(why string) error {
	return fmt.Errorf("%w: %s v%d: %s", ErrUnsupported, x.header.Key.Name(), x.header.Version, why)
}

// brokerVersions returns those that kproxy may send to the broker. They never
// change once it is checked: a connection leads to one process.
func (c *Client) brokerVersions() compat.Versions {
	if !c.settings.AlwaysTranslate || !c.broker.Checked() {
		return c.broker.Versions
	}
	if c.asKafka4 == nil {
		c.asKafka4 = c.broker.Versions.AsKafka4()
	}
	return c.asKafka4
}

// chooseVersion sets the version that the broker gets.
func (x *exchange) chooseVersion() error {
	version, ok := x.versions.Upstream(x.header.Key, x.header.Version)
	if !ok {
		served := x.versions[x.header.Key]
		return x.unsupported(fmt.Sprintf("the broker serves v%d to v%d", served.Min, served.Max))
	}
	x.version = version
	return nil
}

// A request is counted before it leaves, so whoever has a reply can see it in the metrics.

// forward streams the request on. reply is nil if none will come.
func (x *exchange) forward(f *relay.Frame, walk func(*wire.Reader) error, reply relay.Handler) error {
	x.count()
	return x.client.conn.Forward(f, walk, reply)
}

// send is forward for a request in the place of f.
func (x *exchange) send(f *relay.Frame, request []byte, reply relay.Handler) error {
	x.count()
	return x.client.conn.Send(f, request, reply)
}

// answer replies in the broker's place.
func (x *exchange) answer(resp kmsg.Response) error {
	reply, err := wire.AppendReply(nil, x.header.CorrelationID, nil, resp)
	if err != nil {
		return err
	}
	x.count()
	return x.client.conn.Answer(reply)
}

// ask sends a request of kproxy's own making in the client's name, and returns once reply has run.
func (x *exchange) ask(req kmsg.Request, reply relay.Handler) error {
	if err := x.renewLogin(); err != nil { // one request may take many round trips
		return err
	}
	return x.askAs(x.header.ClientID, req, reply)
}

func (x *exchange) askAs(clientID string, req kmsg.Request, reply relay.Handler) error {
	header := wire.Header{Key: kmsg.Key(req.Key()), Version: req.GetVersion(), CorrelationID: x.header.CorrelationID, ClientID: clientID}
	request, err := wire.AppendRequest(nil, header, nil, req)
	if err != nil {
		return err
	}
	return x.client.conn.Ask(header, request, reply)
}
