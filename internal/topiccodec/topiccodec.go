// Package topiccodec finds the topics that have a compression.type of their own. A broker
// stores those in that codec whatever it is sent, so what kproxy took off their writes is no saving.
package topiccodec

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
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
	// asSent is the setting's default. The others stand in for one that cannot be read, and for a topic that does not exist.
	asSent, unknown, missing = "producer", "unknown", "missing"

	tick     = 10 * time.Second
	askEvery = time.Minute - tick
	// A broker logs each refusal.
	askEveryIfRefused     = 10 * time.Minute
	askTimeout            = 10 * time.Second
	forgetAfter           = time.Hour
	maxTopics, maxNameLen = 10_000, 249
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
	// pause is from one question to the next.
	pause time.Duration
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
	// rest stands for those that there is no room for, or whose name is not known.
	rest topic
}

// New returns a Watcher that needs Run.
func New(dialer *upstream.Dialer, m *metrics.Metrics, log *slog.Logger) *Watcher {
	w := &Watcher{dialer: dialer, metrics: m, log: log, wake: make(chan struct{}, 1), topics: map[string]*topic{}, rest: topic{codec: unknown}}
	m.WatchTopicCodecs(w.report)
	return w
}

// Count adds a write to the accepted bytes, as soon as it is known whether it saved any.
func (w *Watcher) Count(write Write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.topicNamed(write.Topic)
	write.ClientBytes, write.BrokerBytes = write.ClientBytes+t.latest.ClientBytes, write.BrokerBytes+t.latest.BrokerBytes
	if t.latest, t.written = write, time.Now(); t.codec != "" {
		w.settle(t)
	}
}

func (w *Watcher) topicNamed(name string) *topic {
	switch {
	case w.topics[name] != nil:
	case len(name) > maxNameLen:
		return &topic{codec: missing}
	case name == "" || len(w.topics) == maxTopics:
		return &w.rest
	default:
		w.topics[name] = &topic{}
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
	return w.topics[name]
}

func (w *Watcher) settle(t *topic) {
	sent, stored := t.latest.ClientBytes, t.latest.BrokerBytes
	if t.hasOwnCodec() || t.codec == missing {
		stored = sent
	}
	w.metrics.AddAccepted(t.latest.Label, sent, stored)
	t.latest.ClientBytes, t.latest.BrokerBytes = 0, 0
}

func (t *topic) hasOwnCodec() bool {
	return t.codec != asSent && t.codec != unknown && t.codec != missing
}

// overridden reports whether the broker undoes the rule's codec.
func (t *topic) overridden() bool {
	return t.hasOwnCodec() && t.latest.Codec != "" && t.latest.Codec != strings.Replace(t.codec, "uncompressed", "none", 1)
}

func (w *Watcher) report() (topics []metrics.TopicCodec) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.rest.written) < forgetAfter {
		topics = append(topics, metrics.TopicCodec{Topic: w.rest.latest.Label, Codec: unknown})
	}
	for _, t := range w.topics {
		if t.codec != "" && t.codec != missing {
			topics = append(topics, metrics.TopicCodec{Topic: t.latest.Label, Codec: t.codec, Known: t.codec != unknown, Overridden: t.overridden()})
		}
	}
	return topics
}

// Run asks about new topics at once, and again while they are written, until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	for ticks := time.Tick(tick); ; {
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
		if t.written.After(t.askedAt) && now.Sub(t.askedAt) >= t.pause {
			via := route{t.latest.Broker, t.latest.OwnLogin}
			due[via], t.askedAt = append(due[via], name), now
		} else if idle := now.Sub(t.written); idle > forgetAfter || t.codec == missing && idle > tick {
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
		a := answerOf(answers[name], err)
		switch t, was := w.note(name, a); {
		case t.codec == was, t.codec == missing:
		case t.codec == unknown:
			w.log.Info("cannot read the topic's compression.type, so kproxy does not know whether the broker undoes its rule", "topic", name, "cause", a.cause)
		case t.overridden():
			w.log.Warn("the broker undoes the produce rule, since the topic has its own compression.type; set that to producer, or take the topic out of the rule",
				"topic", name, "compression_type", t.codec, "rule_codec", t.latest.Codec)
		case t.hasOwnCodec():
			w.log.Info("the topic has its own compression.type, so it is left out of the saving", "topic", name, "compression_type", t.codec)
		case was != "":
			w.log.Info("the topic's compression.type is producer, so its saving counts", "topic", name)
		}
	}
}

// note returns the topic, and its setting as it was.
func (w *Watcher) note(name string, a answer) (_ topic, was string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.topics[name]
	was, t.codec, t.pause = t.codec, cmp.Or(a.codec, t.codec, unknown), a.pause
	w.settle(t)
	return *t, was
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
		return nil // and so an empty answer
	}
	for _, name := range names {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: []string{setting},
		})
	}
	return conn.Ask(ctx, upstream.OwnClientID, req, resp)
}

// answer is what has come of asking about a topic. After a passing failure it has no codec, and the last one holds.
type answer struct {
	codec string
	cause error
	pause time.Duration
}

func answerOf(r kmsg.DescribeConfigsResponseResource, err error) answer {
	if r.ErrorCode != 0 {
		err = kerr.ErrorForCode(r.ErrorCode)
	}
	i := slices.IndexFunc(r.Configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool { return c.Name == setting && c.Value != nil })
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.InvalidTopicException):
		return answer{codec: missing, pause: tick}
	case errors.Is(err, kerr.TopicAuthorizationFailed), errors.Is(err, errOwnLogin):
		return answer{unknown, err, askEveryIfRefused}
	case err != nil:
		return answer{cause: err, pause: tick}
	case i < 0:
		return answer{unknown, errNoAnswer, askEveryIfRefused}
	default:
		return answer{codec: *r.Configs[i].Value, pause: askEvery}
	}
}
