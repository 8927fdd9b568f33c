package proxy_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

// throttled are requests that Kafka 4 needs translated, from clients that do not
// wait out a throttle themselves.
var throttled = map[string]struct {
	request func() kmsg.Request
	reply   func(millis int32) kmsg.Response
}{
	"Produce": {
		func() kmsg.Request { return brokertest.Produce(2, textFor(2, codec.None)) },
		func(millis int32) kmsg.Response { return &kmsg.ProduceResponse{ThrottleMillis: millis} },
	},
	"an empty Fetch": {
		func() kmsg.Request { return brokertest.Fetch(0, 0) },
		func(millis int32) kmsg.Response { return &kmsg.FetchResponse{ThrottleMillis: millis} },
	},
	"a large Fetch": {
		func() kmsg.Request { return brokertest.Fetch(3, 0) },
		func(millis int32) kmsg.Response {
			resp := brokertest.Fetched(slices.Concat(text(codec.None, 0, 1000), text(codec.None, 1000, 1000)))
			resp.ThrottleMillis = millis
			return resp
		},
	},
	"JoinGroup": {
		func() kmsg.Request { return brokertest.Empty(kmsg.JoinGroup, 0) },
		func(millis int32) kmsg.Response { return &kmsg.JoinGroupResponse{ThrottleMillis: millis} },
	},
}

const anHourInMillis = 3_600_000

func TestAThrottledOldClientHasItsReplyAtOnce(t *testing.T) {
	t.Parallel()
	for name, tc := range throttled {
		t.Run(name, func(t *testing.T) {
			r := start(t, proxy.Options{})
			r.broker.Answer(tc.reply(anHourInMillis))
			r.dial().Do(tc.request()) // which gives up long before the throttle ends
		})
	}
}

func TestAThrottledOldClientIsNotReadUntilItsThrottleEnds(t *testing.T) {
	t.Parallel()
	const throttle = 200 * time.Millisecond
	for name, tc := range throttled {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, proxy.Options{})
			r.broker.Answer(tc.reply(int32(throttle.Milliseconds())))
			c, began := r.dial(), time.Now()
			c.Do(tc.request())
			c.Do(ping())
			if waited := time.Since(began); waited < throttle {
				t.Errorf("the next request was answered after %v", waited)
			}
		})
	}
}

func TestADrainForwardsTheWritesThatAThrottleHasLeftUnread(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.Answer(throttled["JoinGroup"].reply(anHourInMillis))
	c := r.dial()
	c.Do(throttled["JoinGroup"].request())
	write := brokertest.Produce(2, textFor(2, codec.None))
	write.Acks = 0
	c.Send(write)
	c.CloseWrite()

	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	defer cancel()
	if err := r.proxy.Shutdown(ctx); err != nil {
		t.Fatal(err)
	}
	r.awaitRequests(1, kmsg.Produce)
}
