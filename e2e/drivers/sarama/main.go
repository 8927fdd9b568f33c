// Command sarama drives sarama for the tests. It is a module of its own to keep
// the library out of kproxy's go.mod. See e2e/internal/client for the protocol.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/IBM/sarama"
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
	Partition                  int32
	Codec                      sarama.CompressionCodec
	ReadCommitted              bool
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

func (c config) settings() *sarama.Config {
	settings := sarama.NewConfig()
	settings.ClientID = c.ClientID
	settings.Metadata.Full = false
	settings.Producer.Compression = c.Codec
	settings.Producer.Partitioner = sarama.NewManualPartitioner
	settings.Producer.RequiredAcks = sarama.WaitForAll
	settings.Producer.Return.Successes = true
	settings.Consumer.Return.Errors = true
	settings.Consumer.MaxWaitTime = 100 * time.Millisecond
	if c.ReadCommitted {
		settings.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	return settings
}

func openProducer(c config) (session, error) {
	producer, err := sarama.NewSyncProducer([]string{c.Bootstrap}, c.settings())
	if err != nil {
		return nil, err
	}
	return func(req request) ([]record, error) {
		switch req.Op {
		case "send":
			messages := c.messages(req.Records)
			err := producer.SendMessages(messages)
			return acknowledged(messages), err
		case "flush":
			return nil, nil
		case "close":
			return nil, producer.Close()
		default:
			return nil, fmt.Errorf("unknown op %q", req.Op)
		}
	}, nil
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

func openConsumer(c config) (session, error) {
	consumer, err := sarama.NewConsumer([]string{c.Bootstrap}, c.settings())
	if err != nil {
		return nil, err
	}
	partition, err := consumer.ConsumePartition(c.Topic, c.Partition, sarama.OffsetOldest)
	if err != nil {
		return nil, err
	}
	return func(req request) ([]record, error) {
		switch req.Op {
		case "poll":
			return poll(partition)
		case "close":
			if err := partition.Close(); err != nil {
				return nil, err
			}
			return nil, consumer.Close()
		default:
			return nil, fmt.Errorf("unknown op %q", req.Op)
		}
	}, nil
}

func poll(partition sarama.PartitionConsumer) ([]record, error) {
	var records []record
	for end := time.After(pollTime); ; {
		select {
		case m := <-partition.Messages():
			r := record{Offset: m.Offset, Timestamp: m.Timestamp.UnixMilli(), Key: m.Key, Value: m.Value}
			for _, h := range m.Headers {
				r.Headers = append(r.Headers, header{string(h.Key), h.Value})
			}
			records = append(records, r)
		case err := <-partition.Errors():
			return nil, err
		case <-end:
			return records, nil
		}
	}
}
