// Package proxy relays Kafka connections and rewrites the record batches that
// pass. Each client connection has one broker connection, and merged writes share
// others. A Proxy keeps nothing on disk and never acknowledges a write itself.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/auto"
	"kproxy/internal/budget"
	"kproxy/internal/clients"
	"kproxy/internal/credentials"
	"kproxy/internal/estimate"
	"kproxy/internal/exchange"
	"kproxy/internal/footprint"
	"kproxy/internal/logging"
	"kproxy/internal/merge"
	"kproxy/internal/metrics"
	"kproxy/internal/relay"
	"kproxy/internal/sock"
	"kproxy/internal/topiccodec"
	"kproxy/internal/upstream"
	"kproxy/internal/usage"
	"kproxy/rewrite"
)

// Tests change these.
var (
	network = upstream.DefaultNetwork()
	// brokerPatience is the least time that a broker gets to take a request, or to go
	// on with a reply. Clients have given up on it by then, unless they were told otherwise.
	brokerPatience = 30 * time.Second
	slowReply      = 100 * time.Millisecond
	// See relay.Config.
	drainAge, drainGrace = 500 * time.Millisecond, 500 * time.Millisecond
	// See merge.Options.
	mergeConnectWait, mergeOverdue, mergeIdle = 250 * time.Millisecond, 250 * time.Millisecond, 10 * time.Second
)

// Proxy is a running proxy.
type Proxy struct {
	limits      Limits
	log         *slog.Logger // never blocks
	flushLog    func()
	metrics     *metrics.Metrics
	addr        net.Addr
	bind        func(address string) (net.Listener, error)
	balancers   []netip.Prefix
	exchanges   *exchange.Shared
	dialer      *upstream.Dialer
	auto        *auto.Controller
	credentials atomic.Pointer[credentials.Store]
	relays      relay.Config
	wideWindows *sock.WideWindows
	slots       slots

	// stopping ends when Shutdown begins, and cut when it stops waiting.
	stopping, cut context.Context // they are the proxy's lifetime
	stop, cutAll  context.CancelFunc
	// serving counts listeners and connections, and chores the other goroutines.
	serving, chores sync.WaitGroup

	// reloading orders changes of the settings, and guards credentialsFault.
	reloading        sync.Mutex
	credentialsFault string

	mu        sync.Mutex
	listeners []net.Listener
}

// Start listens and serves until Shutdown. The brokers need not be up yet.
// It refuses what the YAML file would be refused for. Of o it keeps only Logger
// and Metrics, and copies of the rest.
func Start(o Options) (*Proxy, error) {
	o.Routing.Mode = cmp.Or(o.Routing.Mode, Ports)
	if err := o.check(); err != nil {
		return nil, err
	}
	store, err := credentials.Load(o.Security)
	if err != nil {
		return nil, err
	}
	p := newProxy(o, store)
	listener, err := p.listen(o.Listen)
	if err != nil {
		p.cutAll()
		return nil, err
	}
	p.addr = listener.Addr()
	router := newRouter(p, o, listener)
	p.exchanges.Router = router
	p.metrics.WatchRoutes(router.unroutableByNode)

	err = router.add(o.Brokers)
	p.serve(listener, router.targetsNamed)
	if err != nil {
		p.cutAll()
		return nil, errors.Join(err, p.Shutdown(context.Background()))
	}
	p.chores.Go(func() { router.discover(len(o.Brokers) > 0) })
	p.chores.Go(router.retryUnroutable)
	p.chores.Go(func() { p.dialer.Watch(p.stopping) })
	p.chores.Go(p.watchCredentials)
	p.chores.Go(p.closeStalled)
	p.chores.Go(func() { p.metrics.Usage().Run(p.stopping) })
	p.chores.Go(func() { p.exchanges.TopicCodecs.Run(p.stopping) })
	if e := p.exchanges.Estimator; e != nil {
		p.chores.Go(func() { e.Run(p.stopping) })
	}
	return p, nil
}

func newProxy(o Options, store *credentials.Store) *Proxy {
	limits := o.Limits.withDefaults()
	memory, log := footprint.Share(limits.Memory), logging.Queue(cmp.Or(o.Logger, slog.Default()))
	p := &Proxy{
		limits:      limits,
		balancers:   slices.Clone(o.ProxyProtocolFrom),
		log:         log.Logger,
		flushLog:    log.Flush,
		metrics:     (*metrics.Metrics)(o.Metrics),
		auto:        auto.New(limits.CodecCores, time.Now()),
		wideWindows: sock.NewWideWindows(memory.WideWindows),
	}
	p.cut, p.cutAll = context.WithCancel(context.Background())
	p.stopping, p.stop = context.WithCancel(p.cut)
	if p.bind = o.Bind; p.bind == nil {
		p.bind = func(address string) (net.Listener, error) {
			return new(net.ListenConfig).Listen(p.stopping, "tcp", address)
		}
	}
	if p.metrics == nil {
		p.metrics = metrics.New(nil, metrics.Options{})
	}
	p.slots = slots{limit: limits.MaxConnections, metrics: p.metrics, log: p.log, relays: map[*relay.Conn]struct{}{}}
	context.AfterFunc(p.cut, p.slots.cutAll)
	p.relays = relay.Config{
		Requests: budget.NewAccount(memory.Requests), Replies: budget.NewAccount(memory.Replies),
		MaxFrameBytes: limits.MaxFrameBytes, StallTimeout: limits.StallTimeout, BrokerPatience: brokerPatience,
		Stopping: p.stopping, DrainAge: drainAge, DrainGrace: drainGrace,
		BrokerTime: func(key kmsg.Key) prometheus.Observer { return p.metrics.Upstream(exchange.APILabel(key)) },
	}
	p.credentials.Store(store)
	p.dialer = upstream.NewDialer(upstream.Options{
		Bootstrap: o.Bootstrap, ClusterID: o.ClusterID, Credentials: p.credentials.Load, Log: p.log, Metrics: p.metrics, Network: network,
	})
	p.exchanges = &exchange.Shared{
		Rewriter: rewrite.New(rewrite.Limits{
			MaxDecompressedBytes: limits.MaxDecompressedBytes, MaxBatchBytes: limits.MaxBatchBytes, MaxOutputBytes: limits.MaxFrameBytes,
			CacheBytes: memory.Cache, CodecBytes: memory.Codecs,
		}),
		Log:    p.log,
		Dialer: p.dialer,
		Merger: merge.NewPool(p.cut, merge.Options{
			Account: p.relays.Requests, MemoryBytes: memory.Merging, MaxBatchBytes: limits.MaxBatchBytes, Metrics: p.metrics,
			ConnectWait: mergeConnectWait, Overdue: mergeOverdue, Idle: mergeIdle, Patience: max(limits.StallTimeout, brokerPatience),
		}),
		Metrics:           p.metrics,
		TopicCodecs:       topiccodec.New(p.dialer, p.metrics, p.log),
		MaxFrameBytes:     limits.MaxFrameBytes,
		MaxHeldFetchBytes: memory.HeldFetch,
		SlowReply:         slowReply,
		Crowded:           p.relays.Replies.Crowded,
		OwnLogin:          o.Security.SASL != nil,
	}
	p.applyRules(o)
	if o.Estimate {
		p.exchanges.Estimator = estimate.New(p.metrics, p.log)
	}

	startSeries(p.metrics)
	p.metrics.WatchLog(log.Dropped)
	p.metrics.SetConnectionsLimit(limits.MaxConnections)
	p.metrics.WatchCertificates(func() map[string]time.Time { return p.credentials.Load().Expiries() })
	p.metrics.WatchAuto(func() (level, resting int) {
		if p.exchanges.Settings().Auto == nil {
			return 0, 0
		}
		return p.auto.State(time.Now())
	})
	p.metrics.WatchMemory(func() metrics.Memory {
		requests, requestsWaited := p.relays.Requests.Usage()
		replies, repliesWaited := p.relays.Replies.Usage()
		return metrics.Memory{Used: requests + replies, Limit: limits.Memory, Waited: requestsWaited + repliesWaited}
	})
	return p
}

// Addr returns the address that clients bootstrap from.
func (p *Proxy) Addr() net.Addr { return p.addr }

// ClientReport says what each client has used, and which would break on Kafka 4
// without kproxy.
//
//	Clients   []Client // those that would break first
//	Forgotten int      // how many were dropped to keep the list bounded
//	Usage     Usage
type ClientReport = clients.Report

// Client is what one client has used. It has a field for each key in the JSON of /clients.
type Client = clients.Client

// Usage ranks Clients and Topics by their bytes.
type Usage = usage.Report

// UsageRow is a client's or a topic's traffic in one direction. It has a field for each key in the JSON of /clients.
type UsageRow = usage.Row

// Clients reports on the clients seen lately.
func (p *Proxy) Clients() ClientReport {
	report := p.exchanges.Clients.Report()
	report.Usage = p.metrics.Usage().Report()
	return report
}

// Shutdown stops accepting, answers the requests that have come but for long polls, and waits for
// the clients that use acks=0 to hang up. When ctx ends it cuts them off, and returns ctx's error.
// Either way it then waits up to a second for the Logger to take the last lines.
func (p *Proxy) Shutdown(ctx context.Context) error {
	p.mu.Lock()
	p.stop()
	for _, l := range p.listeners {
		_ = l.Close() // it only fails if it is closed already
	}
	p.mu.Unlock()

	spare := context.AfterFunc(ctx, p.cutAll)
	p.serving.Wait()
	inTime := spare()
	p.cutAll()
	p.exchanges.Merger.Wait()
	p.chores.Wait()
	p.flushLog()
	if !inTime {
		return ctx.Err()
	}
	return nil
}
