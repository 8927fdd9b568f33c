// Package topiccodec finds the topics that have a compression.type of their own. A broker
// stores those in that codec whatever it is sent, so what kproxy took off their writes is no saving.
package topiccodec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/metrics"
	"kproxy/internal/relay"
	"kproxy/internal/upstream"
)

const (
	setting = "compression.type"
	// asSent is the setting's default, and unknown stands in for one that cannot be read.
	asSent, unknown = "producer", "unknown"

	askEvery = time.Minute
	// A broker logs each refusal.
	askEveryIfUnknown = 10 * time.Minute
	askTimeout        = 10 * time.Second
	forgetAfter       = time.Hour
	maxTopics         = 10_000
)

var (
	errOwnLogin = errors.New("the client has its own login, and kproxy has none; see upstream.sasl")
	errNoAnswer = errors.New("the broker does not tell")
)

// Write is one that a rule has changed, and that the broker has accepted.
type Write struct {
	// Label is the topic's in the metrics. Codec is the rule's, or empty.
	Topic, Label, Codec      string
	ClientBytes, BrokerBytes int
	// Broker is the one that took it. OwnLogin means that kproxy cannot connect there with the client's rights.
	Broker   upstream.Peer
	OwnLogin bool
}

type topic struct {
	// latest has the bytes of the writes that await the first answer.
	latest Write
	// codec is the setting, or empty until the first answer.
	codec            string
	written, askedAt time.Time
	// warned is the setting that the log has last told of.
	warned string
}

// Watcher reads the setting on connections of its own, so that no client waits for it.
// It is safe for concurrent use.
type Watcher struct {
	dialer  *upstream.Dialer
	metrics *metrics.Metrics
	log     *slog.Logger
	wake    chan struct{}

	mu     sync.Mutex
	topics map[string]*topic
}

// New returns a Watcher that needs Run.
func New(dialer *upstream.Dialer, m *metrics.Metrics, log *slog.Logger) *Watcher {
	w := &Watcher{dialer: dialer, metrics: m, log: log, wake: make(chan struct{}, 1), topics: map[string]*topic{}}
	m.WatchTopicCodecs(w.report)
	return w
}

// Count adds a write to the accepted bytes, as soon as it is known whether it saved any.
func (w *Watcher) Count(write Write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.topics[write.Topic]
	if t == nil {
		if t = (&topic{codec: unknown}); write.Topic != "" && len(w.topics) < maxTopics {
			t.codec, w.topics[write.Topic] = "", t
			select {
			case w.wake <- struct{}{}:
			default:
			}
		}
	}
	write.ClientBytes, write.BrokerBytes = write.ClientBytes+t.latest.ClientBytes, write.BrokerBytes+t.latest.BrokerBytes
	if t.latest, t.written = write, time.Now(); t.codec != "" {
		w.settle(t)
	}
}

func (w *Watcher) settle(t *topic) {
	sent, stored := t.latest.ClientBytes, t.latest.BrokerBytes
	if t.hasOwnCodec() {
		stored = sent
	}
	w.metrics.AddAccepted(t.latest.Label, sent, stored)
	t.latest.ClientBytes, t.latest.BrokerBytes = 0, 0
}

func (t *topic) hasOwnCodec() bool { return t.codec != asSent && t.codec != unknown }

// overridden reports whether the broker undoes the rule's codec.
func (t *topic) overridden() bool {
	return t.hasOwnCodec() && t.latest.Codec != "" && t.latest.Codec != t.codec
}

func (w *Watcher) report() (topics []metrics.TopicCodec) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range w.topics {
		if t.codec != "" {
			topics = append(topics, metrics.TopicCodec{Topic: t.latest.Label, Codec: t.codec, Known: t.codec != unknown, Overridden: t.overridden()})
		}
	}
	return topics
}

// Run asks about new topics at once, and again while they are written, until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	for ticks := time.Tick(askEvery / 4); ; {
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
		case <-ticks:
		}
		var asking sync.WaitGroup // together, so that one silent broker delays the others once
		for via, names := range w.due(time.Now()) {
			asking.Go(func() { w.refresh(ctx, via, names) })
		}
		asking.Wait()
	}
}

type route struct {
	broker   upstream.Peer
	ownLogin bool
}

func (w *Watcher) due(now time.Time) map[route][]string {
	w.mu.Lock()
	defer w.mu.Unlock()
	due := map[route][]string{}
	for name, t := range w.topics {
		every := askEvery
		if t.codec == unknown {
			every = askEveryIfUnknown
		}
		if t.written.After(t.askedAt) && now.Sub(t.askedAt) >= every {
			via := route{t.latest.Broker, t.latest.OwnLogin}
			due[via], t.askedAt = append(due[via], name), now
		} else if now.Sub(t.written) > forgetAfter {
			delete(w.topics, name)
		}
	}
	return due
}

func (w *Watcher) refresh(ctx context.Context, via route, names []string) {
	resp := kmsg.NewPtrDescribeConfigsResponse()
	err := relay.Recovering(func() error { return w.ask(ctx, via, names, resp) })
	if ctx.Err() != nil {
		return
	}
	answers := map[string]kmsg.DescribeConfigsResponseResource{}
	for _, r := range resp.Resources {
		answers[r.ResourceName] = r
	}
	for _, name := range names {
		codec, why := codecOf(answers[name])
		t, news := w.note(name, codec)
		switch {
		case !news:
		case t.codec == unknown:
			w.log.Info("cannot read the topic's compression.type, so kproxy does not know whether the broker undoes its rule",
				"topic", name, "cause", cmp.Or(err, why))
		case t.overridden():
			w.log.Warn("the broker undoes the produce rule, since the topic has its own compression.type; set that to producer, or take the topic out of the rule",
				"topic", name, "compression_type", t.codec, "rule_codec", t.latest.Codec)
		case t.hasOwnCodec():
			w.log.Info("the topic has its own compression.type, so it is left out of the saving", "topic", name, "compression_type", t.codec)
		}
	}
}

// note keeps an earlier answer if codec is empty. It returns the topic, and whether the log has yet to tell of it.
func (w *Watcher) note(name, codec string) (_ topic, news bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.topics[name]
	t.codec = cmp.Or(codec, t.codec, unknown)
	w.settle(t)
	news, t.warned = t.warned != t.codec, t.codec
	return *t, news
}

func (w *Watcher) ask(ctx context.Context, via route, names []string, resp *kmsg.DescribeConfigsResponse) error {
	if via.ownLogin {
		return errOwnLogin
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	conn, err := w.dialer.DialPeer(ctx, via.broker)
	if err != nil {
		return err
	}
	defer conn.Close()
	req := &kmsg.DescribeConfigsRequest{Version: min(conn.Versions[kmsg.DescribeConfigs].Max, resp.MaxVersion())}
	if !conn.Versions.Serves(kmsg.DescribeConfigs, req.Version) {
		return errNoAnswer
	}
	for _, name := range names {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: []string{setting},
		})
	}
	return conn.Ask(ctx, upstream.OwnClientID, req, resp)
}

// codecOf returns the setting in kproxy's words, or why there is none.
func codecOf(r kmsg.DescribeConfigsResponseResource) (string, error) {
	if r.ErrorCode != 0 {
		return unknown, fmt.Errorf("DescribeConfigs: %s", kerr.TypedErrorForCode(r.ErrorCode).Message)
	}
	i := slices.IndexFunc(r.Configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool { return c.Name == setting && c.Value != nil })
	switch {
	case i < 0:
		return "", errNoAnswer
	case *r.Configs[i].Value == "uncompressed":
		return "none", nil
	default:
		return *r.Configs[i].Value, nil
	}
}
