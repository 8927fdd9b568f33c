package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/Shopify/sarama"
)

const pollTime = 20 * time.Millisecond

// consumer gathers what sarama's goroutines deliver, for polls to take.
type consumer struct {
	config
	client     sarama.Client
	deliveries chan delivery
	failures   chan error
}

type delivery struct {
	message *sarama.ConsumerMessage
	// mark has sarama commit the message, at the latest when it gives up the partition.
	mark func()
}

func openConsumer(config config) (session, error) {
	client, err := config.connect()
	if err != nil {
		return nil, err
	}
	c := &consumer{config, client, make(chan delivery), make(chan error, 1)}
	consume := c.consumeAlone
	if c.Group != "" && client.Config().Version.IsAtLeast(sarama.V0_10_2_0) {
		consume = c.consumeAsMember
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		c.fail(consume(ctx))
	}()

	var polled []delivery
	return func(req request) ([]record, error) {
		switch req.Op {
		case "poll":
			deliveries, err := c.poll()
			polled = append(polled, deliveries...)
			return records(deliveries), err
		case "commit":
			for _, d := range polled {
				d.mark()
			}
			polled = nil
			return nil, nil
		case "close":
			cancel()
			<-ended
			_, err := c.poll()
			return nil, errors.Join(err, client.Close())
		default:
			return nil, fmt.Errorf("unknown op %q", req.Op)
		}
	}, nil
}

// consumeAlone reads one partition or, with a group to keep its offsets, all of them.
func (c *consumer) consumeAlone(ctx context.Context) error {
	source, err := sarama.NewConsumerFromClient(c.client)
	if err != nil {
		return err
	}
	defer source.Close()
	read := func(index int32, offset int64, mark func(*sarama.ConsumerMessage)) error {
		partition, err := source.ConsumePartition(c.Topic, index, offset)
		if err != nil {
			return err
		}
		go forward(c, partition.Errors())
		go c.deliver(ctx, partition.Messages(), mark)
		context.AfterFunc(ctx, partition.AsyncClose)
		return nil
	}
	if c.Group == "" {
		if err := read(c.Partition, sarama.OffsetOldest, nil); err != nil {
			return err
		}
		<-ctx.Done()
		return nil
	}

	indexes, err := source.Partitions(c.Topic)
	if err != nil {
		return err
	}
	manager, err := sarama.NewOffsetManagerFromClient(c.Group, c.client)
	if err != nil {
		return err
	}
	for _, index := range indexes {
		offsets, err := manager.ManagePartition(c.Topic, index)
		if err != nil {
			return err
		}
		go forward(c, offsets.Errors())
		next, _ := offsets.NextOffset()
		if err := read(index, next, func(m *sarama.ConsumerMessage) { offsets.MarkOffset(m.Offset+1, "") }); err != nil {
			return err
		}
	}
	<-ctx.Done()
	return manager.Close()
}

func (c *consumer) consumeAsMember(ctx context.Context) error {
	group, err := sarama.NewConsumerGroupFromClient(c.Group, c.client)
	if err != nil {
		return err
	}
	go forward(c, group.Errors())
	for ctx.Err() == nil { // Each rebalance ends the call.
		if err := group.Consume(ctx, []string{c.Topic}, c); err != nil {
			return err
		}
	}
	return group.Close()
}

func (*consumer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*consumer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (c *consumer) ConsumeClaim(s sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	c.deliver(s.Context(), claim.Messages(), func(m *sarama.ConsumerMessage) { s.MarkMessage(m, "") })
	return nil
}

func (c *consumer) deliver(ctx context.Context, messages <-chan *sarama.ConsumerMessage, mark func(*sarama.ConsumerMessage)) {
	for m := range messages {
		select {
		case c.deliveries <- delivery{m, func() { mark(m) }}:
		case <-ctx.Done():
		}
	}
}

func forward[E error](c *consumer, failures <-chan E) {
	for err := range failures {
		c.fail(err)
	}
}

// fail keeps the first error for the next poll.
func (c *consumer) fail(err error) {
	if err != nil {
		select {
		case c.failures <- err:
		default:
		}
	}
}

func (c *consumer) poll() ([]delivery, error) {
	var deliveries []delivery
	for end := time.After(pollTime); ; {
		select {
		case d := <-c.deliveries:
			deliveries = append(deliveries, d)
		case err := <-c.failures:
			return nil, err
		case <-end:
			return deliveries, nil
		}
	}
}

func records(deliveries []delivery) []record {
	records := make([]record, len(deliveries))
	for i, d := range deliveries {
		m := d.message
		records[i] = record{Offset: m.Offset, Timestamp: -1, Key: m.Key, Value: m.Value}
		if !m.Timestamp.IsZero() {
			records[i].Timestamp = m.Timestamp.UnixMilli()
		}
		for _, h := range m.Headers {
			records[i].Headers = append(records[i].Headers, header{string(h.Key), h.Value})
		}
	}
	return records
}
