// Package client puts real Kafka clients of several languages behind one
// producer and one consumer, so that a test reads the same for all of them.
package client

import (
	"fmt"
	"net/netip"
	"os/exec"
	"sync"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/suite"
)

// Client is one client library.
type Client struct {
	Name string
	// Log returns what the library has logged. Only Disposable sets it.
	Log func() string

	open func(t testing.TB, kind op, config Config) session
	// command starts the library's driver, if it has one.
	command func(testing.TB) *exec.Cmd
}

// Config sets up a producer or a consumer. All else is the library's default,
// apart from shorter waits.
type Config struct {
	Bootstrap netip.AddrPort `json:"bootstrap"`
	// ClientID defaults to the Client's name.
	ClientID string `json:"clientId"`
	Topic    string `json:"topic"`
	// Partition is written, or read from its start. A group reads the whole topic.
	Partition int32 `json:"partition"`

	Codec      batch.Codec `json:"codec"`
	Idempotent bool        `json:"idempotent"`
	// TransactionalID needs Idempotent.
	TransactionalID string `json:"transactionalId"`

	ReadCommitted bool          `json:"readCommitted"`
	Group         string        `json:"group"`
	GroupProtocol GroupProtocol `json:"groupProtocol"`
	// FetchBytes is the limit for each partition. Only the old clients and kafka-go take it.
	FetchBytes int `json:"fetchBytes,omitempty"`
	// ReplyBytes is the limit for a whole fetch, and about the most that the client
	// then accepts. Only librdkafka takes it, from 1,000,000 up.
	ReplyBytes int `json:"replyBytes,omitempty"`
	// Retries is for kafka-python's producer, which by default makes none.
	Retries int `json:"retries,omitempty"`

	// Eager sends each record at once in a request of its own, several in flight, and
	// never again. Only Java, librdkafka and kcat take it.
	Eager bool `json:"eager,omitempty"`

	// Host is a name under Domain that stands for Bootstrap's address. Only Java and franz-go take it.
	Host string `json:"host,omitempty"`
	// BootstrapOnce keeps Java from forgetting the brokers when none answers. The others never do.
	BootstrapOnce bool `json:"bootstrapOnce,omitempty"`
	// NoAcks produces with acks=0. Only Java and the Python drivers take it.
	NoAcks bool `json:"noAcks,omitempty"`
	// TLS is taken by those, by franz-go and by old sarama.
	TLS *TLS `json:"tls,omitempty"`
	// Login is taken by Java, the Python drivers and old sarama.
	Login *Login `json:"login,omitempty"`
}

// GroupProtocol is a kind of group. Only franz-go and Java have more than Classic.
type GroupProtocol string

// The group protocols.
const (
	Classic        GroupProtocol = ""
	BrokerAssigned GroupProtocol = "consumer"
	Share          GroupProtocol = "share"
)

// op is one step of a session. Every library does each in a call or two, and
// all logic stays in the tests.
type op string

const (
	opProducer op = "producer" // opens a session
	opConsumer op = "consumer" // opens a session
	opSend     op = "send"     // queues records
	opFlush    op = "flush"    // waits for them, and reports any failure
	opBegin    op = "begin"
	opCommit   op = "commit" // a producer's transaction, or what a consumer has polled
	opAbort    op = "abort"
	opPoll     op = "poll" // returns what arrives within a moment
	opClose    op = "close"
)

// session is one open producer or consumer. A producer tells each record's offset
// once and in order, from the send or the flush that waited for it.
type session func(op op, records []batch.Record) ([]batch.Record, error)

// handle is a session whose errors fail a test.
type handle struct {
	t       testing.TB
	name    string
	session session
	// Close ends the session before the test ends.
	Close func()
}

func (c Client) start(t testing.TB, kind op, config Config) handle {
	t.Helper()
	if config.ClientID == "" {
		config.ClientID = c.Name
	}
	h := handle{t: t, name: fmt.Sprintf("%s %s of %s", c.Name, kind, config.Topic), session: c.open(t, kind, config)}
	h.Close = sync.OnceFunc(func() {
		if _, err := h.session(opClose, nil); err != nil {
			t.Errorf("%s: close: %v", h.name, err)
		}
	})
	t.Cleanup(h.Close)
	return h
}

func (h handle) do(op op, records []batch.Record) []batch.Record {
	h.t.Helper()
	records, err := h.session(op, records)
	if err != nil {
		h.t.Fatalf("%s: %s: %v", h.name, op, err)
	}
	return records
}

// Producer writes to one partition, in order.
type Producer struct{ handle }

// Producer opens a producer that lasts until the test ends.
func (c Client) Producer(t testing.TB, config Config) Producer {
	t.Helper()
	return Producer{c.start(t, opProducer, config)}
}

// Produce writes records with a producer of their own.
func (c Client) Produce(t testing.TB, config Config, records []batch.Record) {
	t.Helper()
	p := c.Producer(t, config)
	defer p.Close()
	p.Send(records)
	p.Flush()
}

// TryProduce is Produce for records that may be refused.
func (c Client) TryProduce(t testing.TB, config Config, records []batch.Record) error {
	t.Helper()
	p := c.Producer(t, config)
	defer p.Close()
	return p.TryWrite(records)
}

// TryWrite is Send and Flush with an error, so it can be used off the test's goroutine.
func (p Producer) TryWrite(records []batch.Record) error {
	if _, err := p.session(opSend, records); err != nil {
		return err
	}
	_, err := p.session(opFlush, nil)
	return err
}

// Send queues records, which the library sends in the background.
func (p Producer) Send(records []batch.Record) { p.t.Helper(); p.do(opSend, records) }

// Flush waits until every record is acknowledged.
func (p Producer) Flush() { p.t.Helper(); p.do(opFlush, nil) }

// Begin starts a transaction.
func (p Producer) Begin() { p.t.Helper(); p.do(opBegin, nil) }

// Commit commits the transaction, which must have been flushed.
func (p Producer) Commit() { p.t.Helper(); p.do(opCommit, nil) }

// Abort aborts the transaction, which must have been flushed.
func (p Producer) Abort() { p.t.Helper(); p.do(opAbort, nil) }

// Consumer reads one partition, or its share of a topic in a group.
type Consumer struct{ handle }

// Consumer opens a consumer that lasts until the test ends.
func (c Client) Consumer(t testing.TB, config Config) Consumer {
	t.Helper()
	return Consumer{c.start(t, opConsumer, config)}
}

// Consume reads at least n records with a consumer of their own.
func (c Client) Consume(t testing.TB, config Config, n int) []batch.Record {
	t.Helper()
	consumer := c.Consumer(t, config)
	defer consumer.Close()
	return consumer.Read(n)
}

// Poll returns the records that arrive within a moment, maybe none.
func (c Consumer) Poll() []batch.Record { c.t.Helper(); return c.do(opPoll, nil) }

// TryPoll is Poll for a consumer that may fail.
func (c Consumer) TryPoll() ([]batch.Record, error) { return c.session(opPoll, nil) }

// Read polls until it has at least n records.
func (c Consumer) Read(n int) []batch.Record {
	c.t.Helper()
	var records []batch.Record
	suite.WaitFor(c.t, func() error {
		if records = append(records, c.Poll()...); len(records) < n {
			return fmt.Errorf("%s has %d records of %d", c.name, len(records), n)
		}
		return nil
	})
	return records
}

// AwaitError polls until the library gives up, and returns why.
func (c Consumer) AwaitError() (err error) {
	c.t.Helper()
	suite.WaitFor(c.t, func() error {
		if _, err = c.TryPoll(); err == nil {
			return fmt.Errorf("%s has not failed", c.name)
		}
		return nil
	})
	return err
}

// Commit commits the offsets of what was polled, or in a share group accepts it.
// Old sarama and kcat may put that off until they rebalance or close.
func (c Consumer) Commit() { c.t.Helper(); c.do(opCommit, nil) }
