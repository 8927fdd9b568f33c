// Command kafkago drives segmentio/kafka-go for the tests. It is a module of its own
// to keep the library out of kproxy's go.mod. See e2e/internal/client for the protocol.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/segmentio/kafka-go"
)

const pollTime = 20 * time.Millisecond

type request struct {
	Session int64
	Op      string
	Config  config
	Records []record
}

type config struct {
	Bootstrap, ClientID, Topic string
	Partition, FetchBytes      int
	Codec                      kafka.Compression
}

type reply struct {
	Records []record
	Error   string
}

type record struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           []kafka.Header
}

type session func(request) ([]record, error)

func main() {
	sessions := map[int64]session{}
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for requests.More() {
		var req request
		if err := requests.Decode(&req); err != nil {
			log.Fatal(err)
		}
		var answer reply
		var err error
		switch req.Op {
		case "producer":
			sessions[req.Session] = openProducer(req.Config)
		case "consumer":
			sessions[req.Session] = openConsumer(req.Config)
		default:
			answer.Records, err = sessions[req.Session](req)
		}
		if err != nil {
			answer.Error = err.Error()
		}
		if err := replies.Encode(answer); err != nil {
			log.Fatal(err)
		}
	}
}

func openProducer(c config) session {
	transport := &kafka.Transport{ClientID: c.ClientID, MetadataTopics: []string{c.Topic}}
	var acknowledged []record
	writer := &kafka.Writer{
		Addr:         kafka.TCP(c.Bootstrap),
		Transport:    transport,
		Topic:        c.Topic,
		Balancer:     kafka.BalancerFunc(func(kafka.Message, ...int) int { return c.Partition }),
		Compression:  c.Codec,
		RequiredAcks: kafka.RequireAll,
		BatchTimeout: pollTime,
		// WriteMessages waits for this.
		Completion: func(messages []kafka.Message, _ error) {
			for _, m := range messages {
				acknowledged = append(acknowledged, record{Offset: m.Offset})
			}
		},
	}
	return func(req request) ([]record, error) {
		switch req.Op {
		case "send":
			messages := make([]kafka.Message, len(req.Records))
			for i, r := range req.Records {
				messages[i] = kafka.Message{Time: time.UnixMilli(r.Timestamp), Key: r.Key, Value: r.Value, Headers: r.Headers}
			}
			acknowledged = nil
			err := writer.WriteMessages(context.Background(), messages...)
			return acknowledged, err
		case "flush":
			return nil, nil
		case "close":
			defer transport.CloseIdleConnections()
			return nil, writer.Close()
		default:
			return nil, fmt.Errorf("unknown op %q", req.Op)
		}
	}
}

// The reader's MaxWait stays long, since it is also the deadline for the reply.
func openConsumer(c config) session {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers:     []string{c.Bootstrap},
		Dialer:      &kafka.Dialer{ClientID: c.ClientID},
		Topic:       c.Topic,
		Partition:   c.Partition,
		MaxBytes:    cmp.Or(c.FetchBytes, 1<<20),
		ErrorLogger: log.Default(),
	})
	return func(req request) ([]record, error) {
		switch req.Op {
		case "poll":
			return poll(reader)
		case "close":
			go reader.Close() // It waits for the fetch in flight.
			return nil, nil
		default:
			return nil, fmt.Errorf("unknown op %q", req.Op)
		}
	}
}

func poll(reader *kafka.Reader) ([]record, error) {
	ctx, cancel := context.WithTimeout(context.Background(), pollTime)
	defer cancel()
	var records []record
	for {
		m, err := reader.FetchMessage(ctx)
		if errors.Is(err, context.DeadlineExceeded) {
			return records, nil
		}
		if err != nil {
			return nil, err
		}
		r := record{Offset: m.Offset, Timestamp: m.Time.UnixMilli(), Key: m.Key, Value: m.Value, Headers: m.Headers}
		if m.Time.IsZero() {
			r.Timestamp = -1
		}
		records = append(records, r)
	}
}
