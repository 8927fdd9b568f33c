package wire

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
)

func recordsFields(resp kmsg.Response) (fields []*[]byte) {
	switch r := resp.(type) {
	case *kmsg.FetchResponse:
		for _, t := range r.Topics {
			for i := range t.Partitions {
				fields = append(fields, &t.Partitions[i].RecordBatches)
			}
		}
	case *kmsg.ShareFetchResponse:
		for _, t := range r.Topics {
			for i := range t.Partitions {
				fields = append(fields, &t.Partitions[i].Records)
			}
		}
	}
	return fields
}

// wantSplicedAsEncoded cuts up most of resp's records, and lists them in any order.
func wantSplicedAsEncoded(t *testing.T, rng *rand.Rand, tags Tags, resp kmsg.Response) {
	t.Helper()
	want, err := AppendReply(nil, 7, tags, resp)
	if err != nil {
		return
	}
	var holes []Hole
	for _, field := range recordsFields(resp) {
		if records := *field; records != nil && rng.IntN(8) > 0 {
			holes = append(holes, Hole{field, slices.Collect(slices.Chunk(records, 1+rng.IntN(len(records)+1)))})
		}
	}
	rng.Shuffle(len(holes), func(i, j int) { holes[i], holes[j] = holes[j], holes[i] })
	pieces, err := SpliceReply(7, tags, resp, holes)
	if got := slices.Concat(pieces...); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%T v%d: got %.200x, want %.200x, error %v", resp, resp.GetVersion(), got, want, err)
	}
}

func TestASplicedReplyIsWhatKmsgEncodes(t *testing.T) {
	rng := rand.New(rand.NewPCG(8, 8))
	noise := batchtest.Noise(rng, 1<<21)
	// The sizes lie on both sides of where a compact length takes another byte.
	records := [][]byte{nil, {}, {0, 0, 0, 1}, noise[:126], noise[:127], noise[:1<<14-2], noise[:1<<14-1], noise[:1<<21-1]}
	for i := range 300 { // so that holes' numbers take two bytes
		records = append(records, noise[i:][:rng.IntN(10)])
	}
	for _, build := range []func() kmsg.Response{
		func() kmsg.Response { return brokertest.Fetched(records...) },
		func() kmsg.Response { return brokertest.ShareFetched(records...) },
	} {
		for version := range build().MaxVersion() + 1 {
			resp := build()
			resp.SetVersion(version)
			wantSplicedAsEncoded(t, rng, Tags{1, 9, 1, 'x'}, resp)
		}
	}
}

func TestAHoleThatIsNotInTheReplyIsAnError(t *testing.T) {
	if _, err := SpliceReply(1, nil, brokertest.Fetched([]byte{1}), []Hole{{new([]byte), [][]byte{{2}}}}); err == nil {
		t.Error("its records were left out in silence")
	}
}

func FuzzSpliceReply(f *testing.F) {
	for _, version := range []int16{0, 4, 12, 18} {
		resp := brokertest.Fetched([]byte("one"), nil, []byte("three"))
		resp.Version = version
		f.Add(brokertest.ReplyFrame(1, resp)[SizeLen:], uint8(version), uint64(1))
	}
	f.Fuzz(func(t *testing.T, content []byte, version uint8, seed uint64) {
		resp := kmsg.NewPtrFetchResponse()
		resp.Version = int16(version) % (resp.MaxVersion() + 1)
		if tags, err := DecodeReply(brokertest.Frame(content), resp); err == nil {
			wantSplicedAsEncoded(t, rand.New(rand.NewPCG(seed, 0)), tags, resp)
		}
	})
}
