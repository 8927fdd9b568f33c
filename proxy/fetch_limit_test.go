package proxy_test

import (
	"math/rand/v2"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

func TestOneBatchThatExpandsALotDoesNotShrinkFetchesForGood(t *testing.T) {
	t.Parallel()
	rng, r := rand.New(rand.NewPCG(1, 2)), start(t, fetching(to(codec.None), codec.None))
	log := [][]byte{batchtest.V2(codec.Zstd, []batchtest.Record{{Value: append(batchtest.Noise(rng, 5000), make([]byte, 900<<10)...)}})}
	r.broker.SetLog(0, log...)
	c, req := r.dial(), brokertest.Fetch(12, 0)
	req.MaxBytes = 512 << 10
	c.Do(req)
	for offset := range int64(1000) {
		log = append(log, batchtest.V2(codec.None, []batchtest.Record{{Offset: 1 + offset, Value: batchtest.Noise(rng, 1000)}}))
	}
	r.broker.SetLog(0, log...)
	req.Topics[0].Partitions[0].FetchOffset = 1
	for range 5 {
		c.Do(req)
	}
	equal(t, "upstream limit", r.upstreamFetch().MaxBytes, req.MaxBytes)
}

func TestALoweredFetchCanStillReachItsMinimum(t *testing.T) {
	t.Parallel()
	r := start(t, fetching(to(codec.None), codec.None))
	for offset, log := int64(0), [][]byte(nil); offset < 20000; offset += 100 {
		log = append(log, text(codec.Zstd, offset, 100))
		r.broker.SetLog(0, log...)
	}
	for _, version := range []int16{2, 3, 12} {
		c, req := r.dial(), brokertest.Fetch(version, 0)
		req.MinBytes, req.Topics[0].Partitions[0].PartitionMaxBytes = 512<<10, 1<<20
		for range 3 {
			c.Do(req)
			if got := r.upstreamFetch(); got.MinBytes > min(got.MaxBytes, got.Topics[0].Partitions[0].PartitionMaxBytes) {
				t.Errorf("v%d: the broker is to wait for %d bytes, which it may not send", version, got.MinBytes)
			}
		}
	}
}

func TestABusyPartitionDoesNotKeepOutTheOneBehindIt(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	large := batchtest.V2(codec.None, []batchtest.Record{{Value: make([]byte, 300<<10)}}) // it fills a first fetch
	r.broker.SetLog(0, large)
	r.broker.SetLog(1, large)
	for _, version := range []int16{3, 6} {
		served := 0
		for range 100 {
			c := r.dial()
			served += min(len(fetch(c, brokertest.Fetch(version, make([]int64, 200)...))[1].RecordBatches), 1)
			c.Close()
		}
		if served < 15 { // half is expected, and chance gives so few once in 10^13 runs
			t.Errorf("v%d: it was served in %d fetches of 100", version, served)
		}
	}
}

func TestAStreamedFetchSessionStartsOverUnderNewRulesAndStaysStreamed(t *testing.T) {
	t.Parallel()
	o := proxy.Options{Rules: []proxy.Rule{{Topics: []string{"other"}, Fetch: &proxy.FetchRule{Target: to(codec.LZ4)}}}}
	r := start(t, o)
	c := r.dial()
	do := func(epoch int32) int16 {
		req := brokertest.Fetch(12, 0)
		req.SessionID, req.SessionEpoch = min(epoch, 1), epoch
		return c.Do(req).(*kmsg.FetchResponse).ErrorCode
	}
	for range 2 {
		do(0)
		equal(t, "error", do(1), 0)
		r.untouched(c, kmsg.Fetch)
		equal(t, "Reload", r.proxy.Reload(o), nil)
		equal(t, "error after a reload", do(2), kerr.FetchSessionIDNotFound.Code)
	}
}
