package proxy

import (
	"cmp"
	"log/slog"
	"maps"
	"math"
	"net"
	"net/netip"
	"runtime"
	"time"

	"kproxy/internal/address"
	"kproxy/internal/credentials"
	"kproxy/internal/footprint"
	"kproxy/internal/rules"
	"kproxy/metrics"
)

// Options configure a Proxy. Bootstrap and Listen are required. They are the keys of
// docs/configuration.md, and a zero field stands for a key that is left out.
//
// Unlike the file, they may have:
//   - an empty Topics or ClientIDs, for all, and an escaped dot in a topic's pattern;
//   - a size above the file's range; the limits on a request or a batch then count as 2 GiB;
//   - a broker's address with no host, or with a service's name for its port;
//   - no AdvertisedHost for a listener on one named interface;
//   - a shared identity with nothing like shared_identity to confirm it.
type Options struct {
	// Bootstrap lists brokers as host:port. Sidecar and Direct take exactly one.
	Bootstrap []string
	// ClusterID is the one cluster whose brokers get clients' requests. The default
	// is the first that a broker names.
	ClusterID string
	// Brokers, by node id, are known from the start. Ports and SNI need them on a
	// cluster that kproxy cannot ask.
	Brokers map[int32]string
	// Listen is where clients bootstrap. Port 0 picks a free one.
	Listen string
	// Bind, if set, opens each of the TCP listeners in place of net.Listen.
	Bind func(address string) (net.Listener, error)
	// ProxyProtocolFrom lists the networks of load balancers. A peer there must begin
	// with a PROXY protocol header, which gives the client's address.
	ProxyProtocolFrom []netip.Prefix
	// Security is plain TCP on both sides if it is zero.
	Security Security
	Routing  Routing
	// NodePorts, for Ports, gives brokers their ports by node id. Such a port is
	// no other broker's, even if Routing.FirstPort would count to it.
	NodePorts map[int32]int
	Rules     []Rule
	// RequiredOnly stops every optional rewrite.
	RequiredOnly bool
	// AlwaysTranslate treats every broker as Kafka 4, to rehearse that upgrade.
	AlwaysTranslate bool
	// NoTranscode leaves all of gzip to zstd to the codecs' libraries.
	NoTranscode bool
	// Estimate samples the traffic for the estimate_* series.
	Estimate bool
	Limits   Limits
	// Logger defaults to slog.Default. Lines reach it through a bounded queue, and
	// are dropped and counted if it falls behind.
	Logger *slog.Logger
	// Metrics may be nil.
	Metrics *metrics.Metrics
}

// Security says how both sides are encrypted, and whom brokers take clients for.
// Each of its sections is switched off by nil.
//
//	Listen   *ListenTLS
//	Upstream *UpstreamTLS
//	SASL     *SASL
type Security = credentials.Options

// ListenTLS is TLS towards clients, from PEM files.
//
//	CertFile, KeyFile string
//	ClientCAFile      string // if set, every client must show a certificate that it has signed
type ListenTLS = credentials.ListenTLS

// UpstreamTLS is TLS towards brokers, from PEM files.
//
//	CAFile            string     // the default is the system's authorities
//	CertFile, KeyFile string     // if set, every client is this one principal
//	ServerName        string     // if set, it is verified in place of the host
//	Identities        []Identity // if any, only these clients are let in
type UpstreamTLS = credentials.UpstreamTLS

// Identity gives one client certificate an upstream one of its own.
//
//	Subject           string // the client's, as in a Kafka ACL
//	CertFile, KeyFile string
type Identity = credentials.Identity

// SASL is a login that kproxy makes for all its clients.
//
//	Mechanism              string // "PLAIN", "SCRAM-SHA-256" or "SCRAM-SHA-512"
//	Username, PasswordFile string
type SASL = credentials.SASL

// Rule says what to do with the batches of some topics and clients. For each
// direction, the first rule that matches and has that section applies.
//
//	Topics, ClientIDs []string // globs; an empty list matches everything
//	Produce           *rewrite.Target
//	Fetch             *FetchRule
//	ProduceMaxWait    time.Duration // for others to merge with, under rewrite.MergeNonIdempotent
//	Zones             []string      // of the Metrics; an empty list matches every client
//	Percent           *float64      // the share of clients that match; nil is all
type Rule = rules.Rule

// FetchRule is a Rule's section for consumers.
//
//	rewrite.Target
//	Accept   []codec.Codec // what these consumers can read; nil means all
//	MinBytes int           // for a broker to gather, in a rule without Topics
//	MaxWait  time.Duration // and for at most how long
type FetchRule = rules.Fetch

// AutoLevel is a Level for a rule with zstd. It picks the strongest level
// that keeps within Limits.CodecCores, or else leaves batches as they came.
const AutoLevel = rules.AutoLevel

// Mode says how a broker's address becomes one of kproxy's.
type Mode string

// The routing modes.
const (
	// Ports gives each broker a port of its own on AdvertisedHost.
	Ports Mode = "ports"
	// Sidecar keeps each broker's host, where another kproxy runs, and swaps the port.
	Sidecar Mode = "sidecar"
	// SNI gives each broker a host name of its own, all on one TLS port.
	SNI Mode = "sni"
	// Direct changes no address: the broker already advertises kproxy's.
	Direct Mode = "direct"
)

// Routing decides the addresses that clients are given.
type Routing struct {
	// Mode defaults to Ports.
	Mode Mode
	// AdvertisedHost, for Ports, defaults to the host of Options.Listen.
	AdvertisedHost string
	// AdvertisedPort, for Sidecar and SNI, defaults to the listen port.
	AdvertisedPort int
	// FirstPort, for Ports, serves FirstNodeID. It defaults to the listen port
	// plus one; if that port is 0 too, each broker gets a free port.
	FirstPort   int
	FirstNodeID int32
	// HostTemplate, for SNI, is a host name with {id} in place of the node id.
	HostTemplate string
}

func (o *Options) ports() address.Ports {
	_, listenPort := address.Split(o.Listen)
	return address.Ports{Listen: listenPort, First: o.Routing.FirstPort, FirstNode: o.Routing.FirstNodeID, Given: maps.Clone(o.NodePorts)}
}

// Limits bound what a Proxy takes on. A zero field gets its default.
type Limits struct {
	// Memory is the budget for requests, replies, codec work and the cache, each with a fixed share.
	Memory int64
	// MaxFrameBytes bounds a request, and a reply that is read whole.
	MaxFrameBytes int
	// MaxBatchBytes is the size past which an optional rewrite may not grow a produced batch.
	MaxBatchBytes int
	// MaxDecompressedBytes bounds the records of one batch.
	MaxDecompressedBytes int
	MaxConnections       int
	// StallTimeout is how long one frame may stay blocked on its client.
	StallTimeout time.Duration
	// CodecCores is the CPU that AutoLevel keeps all codec work within. It defaults
	// to half of GOMAXPROCS, and is zero in DefaultLimits.
	CodecCores float64
}

// DefaultLimits returns the limits that zero fields stand for.
func DefaultLimits() Limits {
	return Limits{
		Memory:               256 << 20,
		MaxFrameBytes:        100 << 20,
		MaxBatchBytes:        1048588,
		MaxDecompressedBytes: 64 << 20,
		MaxConnections:       10000,
		StallTimeout:         30 * time.Second,
	}
}

func (l Limits) withDefaults() Limits {
	const most = math.MaxInt32 // no frame is larger, and sums of more would overflow
	d := DefaultLimits()
	return Limits{
		Memory:               cmp.Or(l.Memory, d.Memory),
		MaxFrameBytes:        min(cmp.Or(l.MaxFrameBytes, d.MaxFrameBytes), most),
		MaxBatchBytes:        min(cmp.Or(l.MaxBatchBytes, d.MaxBatchBytes), most),
		MaxDecompressedBytes: min(cmp.Or(l.MaxDecompressedBytes, d.MaxDecompressedBytes), most),
		MaxConnections:       cmp.Or(l.MaxConnections, d.MaxConnections),
		StallTimeout:         cmp.Or(l.StallTimeout, d.StallTimeout),
		CodecCores:           cmp.Or(l.CodecCores, float64(runtime.GOMAXPROCS(0))/2),
	}
}

// PeakMemory returns the most memory that the limits let a Proxy take: twice
// Memory, the cost of MaxConnections, and what the largest frames and batches
// add. It takes every limit at the same moment, so real use is far below it.
func (l Limits) PeakMemory() int64 {
	l = l.withDefaults()
	return footprint.Promised(l.Memory, l.MaxConnections) + footprint.Overdraft(l.MaxFrameBytes, l.MaxDecompressedBytes)
}
