// Command oldsarama drives the sarama releases in go.mod and v1.38.mod. An
// argument such as 0.10.2.0 pins it to that Kafka release. See
// e2e/internal/client for the protocol.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/Shopify/sarama"
)

type request struct {
	Session int64
	Op      string
	Config  config
	Records []record
}

type config struct {
	Bootstrap, ClientID, Topic, Codec, Group string
	TLS                                      *tlsFiles
	Login                                    *login
	Partition, FetchBytes                    int32
}

type reply struct {
	Records []record
	Error   string
}

type record struct {
	Offset, Timestamp int64
	Key, Value        []byte
	Headers           []header
}

type header struct {
	Key   string
	Value []byte
}

type session func(request) ([]record, error)

var codecs = map[string]sarama.CompressionCodec{
	"none": sarama.CompressionNone, "gzip": sarama.CompressionGZIP, "snappy": sarama.CompressionSnappy,
	"lz4": sarama.CompressionLZ4, "zstd": sarama.CompressionZSTD,
}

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
			sessions[req.Session], err = openProducer(req.Config)
		case "consumer":
			sessions[req.Session], err = openConsumer(req.Config)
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

func (c config) connect() (sarama.Client, error) {
	settings := sarama.NewConfig()
	if len(os.Args) > 1 {
		var err error
		if settings.Version, err = sarama.ParseKafkaVersion(os.Args[1]); err != nil {
			return nil, err
		}
	}
	settings.ClientID = c.ClientID
	if err := c.secure(settings); err != nil {
		return nil, err
	}
	settings.Metadata.Full = false
	settings.Producer.Compression = codecs[c.Codec]
	settings.Producer.Partitioner = sarama.NewManualPartitioner
	settings.Producer.Return.Successes = true
	settings.Consumer.Return.Errors = true
	settings.Consumer.MaxWaitTime = 100 * time.Millisecond
	settings.Consumer.Offsets.Initial = sarama.OffsetOldest
	settings.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	settings.Consumer.Group.Session.Timeout = 30 * time.Second
	if c.FetchBytes > 0 {
		settings.Consumer.Fetch.Default = c.FetchBytes
	}
	return sarama.NewClient([]string{c.Bootstrap}, settings)
}

func openProducer(c config) (session, error) {
	client, err := c.connect()
	if err != nil {
		return nil, err
	}
	producer, err := sarama.NewSyncProducerFromClient(client)
	if err != nil {
		return nil, err
	}
	return func(req request) ([]record, error) {
		switch req.Op {
		case "send":
			messages := c.messages(req.Records)
			err := firstCause(producer.SendMessages(messages))
			return acknowledged(messages), err
		case "flush":
			return nil, nil
		case "close":
			return nil, errors.Join(producer.Close(), client.Close())
		default:
			return nil, fmt.Errorf("unknown op %q", req.Op)
		}
	}, nil
}

// firstCause replaces an error that only counts the failed messages.
func firstCause(err error) error {
	if all, ok := errors.AsType[sarama.ProducerErrors](err); ok {
		return all[0]
	}
	return err
}

func acknowledged(messages []*sarama.ProducerMessage) []record {
	records := make([]record, len(messages))
	for i, m := range messages {
		records[i].Offset = m.Offset
	}
	return records
}

func (c config) messages(records []record) []*sarama.ProducerMessage {
	messages := make([]*sarama.ProducerMessage, len(records))
	for i, r := range records {
		messages[i] = &sarama.ProducerMessage{
			Topic: c.Topic, Partition: c.Partition,
			Timestamp: time.UnixMilli(r.Timestamp), Key: sarama.ByteEncoder(r.Key), Value: sarama.ByteEncoder(r.Value),
		}
		for _, h := range r.Headers {
			messages[i].Headers = append(messages[i].Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: h.Value})
		}
	}
	return messages
}
