package sample

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const (
	connectTimeout = 5 * time.Second
	requestTimeout = 30 * time.Second
	// lastFetchByName is the last version of Fetch that needs no topic id.
	lastFetchByName = 12
	// firstSafeMetadata is the first version of Metadata that can name a topic
	// without creating it.
	firstSafeMetadata = 4
)

var (
	errUnknown   = errors.New("there is no such topic")
	errForbidden = errors.New("the broker forbids it: this client needs Describe and Read on the topic")
	errNoTopics  = errors.New("the cluster has no topics, or none that this client may describe")
)

// A Cluster is a connection to live brokers. It only describes, lists and
// fetches, so it joins no group and leaves nothing behind.
type Cluster struct {
	client *kgo.Client
	access Access
	// seed gets every Metadata request that names a topic: in a cluster that is
	// being upgraded, another broker could be too old to be asked safely.
	seed       *kgo.Broker
	asksByName bool
	brokers    []kmsg.MetadataResponseBroker

	mu sync.Mutex
	// down remembers the brokers that failed, so that later topics do not wait for them.
	down map[int32]error
}

// Dial connects to the first of the bootstrap brokers that answers.
func Dial(ctx context.Context, bootstrap []string, access Access) (*Cluster, error) {
	secure, err := access.options()
	if err != nil {
		return nil, err
	}
	var causes []string
	for _, address := range bootstrap {
		c, err := dialOne(ctx, address, secure)
		if err == nil {
			c.access = access
			return c, nil
		}
		causes = append(causes, fmt.Sprintf("%s: %v", address, access.explainDial(briefly(err))))
	}
	return nil, fmt.Errorf("cannot reach Kafka at %s", strings.Join(causes, "; nor at "))
}

// dialOne gives kgo a single seed, or it would go back to those that are down.
func dialOne(ctx context.Context, address string, secure []kgo.Opt) (*Cluster, error) {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), lastFetchByName)
	client, err := kgo.NewClient(append(slices.Clip(secure),
		kgo.SeedBrokers(address),
		kgo.ClientID("kproxy-analyze"),
		kgo.MaxVersions(versions),
		kgo.DialTimeout(connectTimeout),
		kgo.DisableClientMetrics(),
	)...)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	seed, req := client.SeedBrokers()[0], kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{} // none, where nil is all
	resp, err := req.RequestWith(ctx, seed)
	if err != nil {
		client.Close()
		return nil, err
	}
	return &Cluster{client: client, seed: seed, asksByName: resp.Version >= firstSafeMetadata, brokers: resp.Brokers, down: map[int32]error{}}, nil
}

// Close ends the connections.
func (c *Cluster) Close() { c.client.Close() }

// Topics returns a source for each name, once.
func (c *Cluster) Topics(ctx context.Context, names []string) []Source {
	var sources []Source
	seen, sizes := map[string]bool{}, c.logSizes(ctx)
	for _, name := range names {
		if seen[name] {
			continue
		}
		seen[name] = true
		sources = append(sources, Source{
			Name: name, IsTopic: topicName.MatchString(name), Bytes: sizes[name].sum(),
			Read: func(ctx context.Context, limit int) (Sample, error) {
				s, err := c.read(ctx, name, sizes[name], limit)
				return s, c.access.explain(err)
			},
		})
	}
	return sources
}

// AllTopics returns a source for each topic that is not Kafka's own.
func (c *Cluster) AllTopics(ctx context.Context) ([]Source, error) {
	topics, err := c.metadata(ctx, nil)
	if err != nil {
		return nil, fmt.Errorf("cannot list the topics: %w", err)
	}
	var names []string
	for _, t := range topics {
		// Metadata v0 does not mark internal topics, and knows only this one.
		if t.Topic != nil && !t.IsInternal && *t.Topic != "__consumer_offsets" {
			names = append(names, *t.Topic)
		}
	}
	if len(names) == 0 {
		return nil, c.access.explain(errNoTopics)
	}
	slices.Sort(names)
	return c.Topics(ctx, names), nil
}

func (c *Cluster) describe(ctx context.Context, topic string) ([]kmsg.MetadataResponseTopicPartition, error) {
	if !topicName.MatchString(topic) {
		return nil, errors.New("this is not a topic's name, which has only letters, digits, '.', '_' and '-'")
	}
	var asked []kmsg.MetadataRequestTopic
	if c.asksByName {
		asked = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	}
	topics, err := c.metadata(ctx, asked)
	if err != nil {
		return nil, err
	}
	for _, t := range topics {
		if t.Topic != nil && *t.Topic == topic {
			return t.Partitions, refusal(t.ErrorCode)
		}
	}
	return nil, fmt.Errorf("%w, or this client may not describe it", errUnknown)
}

// metadata describes all topics if asked is nil.
func (c *Cluster) metadata(ctx context.Context, asked []kmsg.MetadataRequestTopic) ([]kmsg.MetadataResponseTopic, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics, req.AllowAutoTopicCreation = asked, false
	resp, err := req.RequestWith(ctx, c.seed)
	if err != nil {
		return nil, fmt.Errorf("the bootstrap broker: %w", briefly(err))
	}
	return resp.Topics, nil
}

// A leader is a kmsg.Requestor for one broker.
type leader struct {
	cluster *Cluster
	id      int32
}

func (l leader) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	if l.id < 0 {
		return nil, errors.New("no broker is the leader")
	}
	if err := l.downFor(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := l.cluster.client.Broker(int(l.id)).Request(ctx, req)
	if err == nil {
		return resp, nil
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" && op.Addr != nil {
		// The address is the broker's own choice, and often the cause.
		return nil, l.markDown(fmt.Errorf("cannot reach broker %d at %v: %w", l.id, op.Addr, briefly(err)))
	}
	failure := fmt.Errorf("broker %d: %w", l.id, briefly(err))
	if isTimeout(err) {
		return nil, l.markDown(failure)
	}
	return nil, failure
}

func (l leader) downFor() error {
	l.cluster.mu.Lock()
	defer l.cluster.mu.Unlock()
	return l.cluster.down[l.id]
}

func (l leader) markDown(cause error) error {
	l.cluster.mu.Lock()
	defer l.cluster.mu.Unlock()
	l.cluster.down[l.id] = cause
	return cause
}

// refusal returns the error for a code in a reply.
func refusal(code int16) error {
	switch code {
	case kerr.UnknownTopicOrPartition.Code:
		return errUnknown
	case kerr.TopicAuthorizationFailed.Code:
		return errForbidden
	default:
		return kerr.ErrorForCode(code)
	}
}

// briefly drops the layers that only repeat an address.
func briefly(err error) error {
	if isTimeout(err) {
		return errors.New("no answer in time")
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return op.Err
	}
	return err
}

func isTimeout(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}
