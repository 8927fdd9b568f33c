//go:build e2e

package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
)

// A script is played twice, to Kafka 3.9.1 directly and to the latest release
// through kproxy, and notes what it sees. Both plays have the same seed, start
// time and topic names, so they send the same bytes.
type script func(*testing.T, *play)

const differentialSeed = 39

type play struct {
	t       *testing.T
	cluster *kafka.Cluster
	// route returns where clients go to reach one of the broker's listeners.
	route  func(netip.AddrPort) netip.AddrPort
	conn   *kafka.Conn
	rng    *rand.Rand
	start  time.Time
	prefix string
	names  int
	notes  []string
}

func playTwice(t *testing.T, s script) (on39, proxied []string) {
	t.Helper()
	start, prefix := time.Now().Add(-time.Hour), kafka.TopicName("twin")
	run := func(cluster *kafka.Cluster, route func(netip.AddrPort) netip.AddrPort) []string {
		x := &play{
			t: t, cluster: cluster, route: route, conn: kafka.Dial(t, route(cluster.Addr())),
			rng: rand.New(rand.NewPCG(differentialSeed, 1)), start: start, prefix: prefix,
		}
		s(t, x)
		if len(x.notes) == 0 {
			t.Fatal("the script noted nothing")
		}
		return x.notes
	}
	on39 = run(kafka391(t), func(broker netip.AddrPort) netip.AddrPort { return broker })
	proxied = run(oneBroker(t), func(broker netip.AddrPort) netip.AddrPort { return kproxy.Start(t, broker, "").Addr })
	return on39, proxied
}

func wantSameAsKafka39(t *testing.T, s script) {
	t.Helper()
	on39, proxied := playTwice(t, s)
	for i := range min(len(on39), len(proxied)) {
		if on39[i] != proxied[i] {
			t.Errorf("note %d:\n Kafka 3.9: %s\n    kproxy: %s", i, on39[i], proxied[i])
		}
	}
	wantEqual(t, "number of notes", len(proxied), len(on39))
}

func (x *play) note(format string, args ...any) {
	x.notes = append(x.notes, fmt.Sprintf(format, args...))
}

// name returns a new name for a topic or a group.
func (x *play) name() string {
	x.names++
	return fmt.Sprintf("%s-%d", x.prefix, x.names)
}

func (x *play) topic(spec kafka.TopicSpec) []*kafka.Partition {
	x.t.Helper()
	spec.Name = x.name()
	return x.cluster.CreateTopic(x.t, spec)
}

func (x *play) partition() *kafka.Partition { return x.topic(kafka.TopicSpec{})[0] }

func (x *play) records(n int) []batch.Record { return batch.Random(x.rng, n, x.start) }

// noteReply sends a request and notes every field of its reply.
func (x *play) noteReply(what string, req kmsg.Request) {
	x.t.Helper()
	x.noteFields(what, kafka.Do[kmsg.Response](x.conn, req))
}

func (x *play) noteFields(what string, resp kmsg.Response) {
	x.t.Helper()
	fields, err := json.Marshal(resp)
	if err != nil {
		x.t.Fatal(err)
	}
	x.note("%s, %s v%d: %s", what, kmsg.NameForKey(resp.Key()), resp.GetVersion(), strings.ReplaceAll(string(fields), `,"UnknownTags":{}`, ""))
}

// noteStored notes all of a log but the compressed bytes, which are up to each library.
func (x *play) noteStored(what string, p *kafka.Partition) {
	x.t.Helper()
	stored := p.Stored(x.t)
	x.note("%s: %d stored batches", what, len(stored))
	for _, b := range stored {
		x.note("%s: stored %s", what, describeBatch(b))
	}
}

func describeBatch(b batch.Batch) string {
	records, err := json.Marshal(b.Records)
	if err != nil {
		panic(err)
	}
	return fmt.Sprintf("%v %v %+v, inner offsets %v, %d records %.8x", b.Format, b.Codec, b.Envelope, b.InnerOffsets, len(b.Records), sha256.Sum256(records))
}
