package demo

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	crowdSize = 50
	// crowdRate is in records a second, from all producers together. Each sends less
	// often than crowdWait, so that waiting for others does not slow it down.
	crowdRate = 2000
	crowdWait = 20 * time.Millisecond
)

// A crowd is many producers that are not idempotent, and one consumer. Each producer
// has its own connection, and waits for one record's answer before it sends the next.
type crowd struct {
	client
	producers []*kgo.Client
}

func newCrowd(address string, s stream) (client, error) {
	consumer, err := newCurrentClient(address, s)
	if err != nil {
		return nil, err
	}
	c := crowd{client: consumer}
	for range crowdSize {
		producer, err := kgo.NewClient(append(clientOptions(address, s), kgo.DisableIdempotentWrite(), kgo.ProducerLinger(0))...)
		if err != nil {
			return nil, errors.Join(err, c.close())
		}
		c.producers = append(c.producers, producer)
	}
	return c, nil
}

// produce expects each record at the offset that its producer was told, since they race for their places.
func (c crowd) produce(ctx context.Context, records []*kgo.Record) ([]*kgo.Record, error) {
	acknowledged, errs := make([]*kgo.Record, len(records)), make([]error, len(c.producers))
	start := time.Now()
	var running sync.WaitGroup
	for p, producer := range c.producers {
		running.Go(func() {
			for i := p; i < len(records) && errs[p] == nil; i += len(c.producers) {
				time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / crowdRate)))
				result := producer.ProduceSync(ctx, new(*records[i]))[0]
				acknowledged[i], errs[p] = new(*records[i]), result.Err
				acknowledged[i].Offset = result.Record.Offset
			}
		})
	}
	running.Wait()
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	slices.SortFunc(acknowledged, func(a, b *kgo.Record) int { return cmp.Compare(a.Offset, b.Offset) })
	return acknowledged, nil
}

func (c crowd) close() error {
	for _, producer := range c.producers {
		producer.Close()
	}
	return c.client.close()
}
