package demo

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A generator makes up a web shop's request log, the same one on every run.
type generator struct {
	random *rand.Rand
	clock  time.Time
	offset int64
}

func newGenerator() *generator {
	return &generator{
		random: rand.New(rand.NewPCG(1, 2)),
		clock:  time.Date(2026, time.January, 1, 12, 0, 0, 0, time.UTC),
	}
}

// next returns n more records, each with the offset that it should be given.
func (g *generator) next(n int) []*kgo.Record {
	records := make([]*kgo.Record, n)
	for i := range records {
		g.clock = g.clock.Add(time.Duration(g.random.IntN(20)) * time.Millisecond)
		user := fmt.Sprintf("user-%04d", g.random.IntN(2000))
		records[i] = &kgo.Record{
			Offset:    g.offset,
			Timestamp: g.clock,
			Key:       []byte(user),
			Value:     g.event(user),
			Headers:   []kgo.RecordHeader{{Key: "content-type", Value: []byte("application/json")}},
		}
		g.offset++
	}
	return records
}

func (g *generator) event(user string) []byte {
	return fmt.Appendf(nil,
		`{"time":%q,"service":%q,"region":%q,"user":%q,"trace":"%016x","method":%q,"path":"/api/v2/%s/%d","status":%s,"duration_ms":%.1f,"agent":%q}`,
		g.clock.Format(time.RFC3339Nano),
		g.pick("storefront", "checkout", "search", "inventory"),
		g.pick("eu-west", "us-east", "ap-south"),
		user,
		g.random.Uint64(),
		g.pick("GET", "GET", "GET", "POST", "PUT"),
		g.pick("products", "carts", "orders", "reviews"), g.random.IntN(10000),
		g.pick("200", "200", "200", "200", "201", "304", "404", "500"),
		g.random.ExpFloat64()*40,
		g.pick("Mozilla/5.0 (X11; Linux x86_64)", "Mozilla/5.0 (Macintosh; Intel Mac OS X)", "shop-ios/7.4.1", "shop-android/7.3.9"),
	)
}

func (g *generator) pick(choices ...string) string { return choices[g.random.IntN(len(choices))] }
