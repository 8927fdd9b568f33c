package usage

import (
	"cmp"
	"math"
	"slices"

	"kproxy/codec"
)

// Report ranks clients and topics by their bytes on the clients' side.
type Report struct {
	Clients []Row `json:"clients"`
	Topics  []Row `json:"topics"`
}

// Row is a client's or a topic's traffic in one direction, since it got its row.
type Row struct {
	Name        string  `json:"name"`
	Direction   string  `json:"direction"`
	ClientBytes int64   `json:"client_bytes"`
	BrokerBytes int64   `json:"broker_bytes"`
	Batches     int64   `json:"batches"`
	Records     int64   `json:"records"`
	Errors      int64   `json:"errors"`
	CPUSeconds  float64 `json:"cpu_seconds"`

	// These are of most of its latest traffic. Codec is empty if that had no batch.
	RecordsPerBatch float64 `json:"records_per_batch"`
	Codec           string  `json:"codec"`
	Idempotent      bool    `json:"idempotent"`
	Remedy          string  `json:"remedy"`
}

// The remedies are what would most likely make traffic cheaper.
const (
	None       = "none"
	FixErrors  = "fix_errors"
	Merge      = "merge"
	Linger     = "linger"
	MergeFetch = "merge_fetches"
	Compress   = "compress"
	Zstd       = "zstd"
)

// Report returns a copy of what is known.
func (t *Table) Report() Report {
	r := Report{Clients: []Row{}, Topics: []Row{}}
	t.mu.Lock()
	for name, a := range t.clients {
		r.Clients = a.appendRows(r.Clients, name)
	}
	r.Clients = t.otherClients.appendRows(r.Clients, Other)
	for name, a := range t.topics {
		r.Topics = a.appendRows(r.Topics, name)
	}
	t.mu.Unlock()

	heaviestFirst := func(a, b Row) int {
		return cmp.Or(cmp.Compare(b.ClientBytes, a.ClientBytes), cmp.Compare(a.Name, b.Name), cmp.Compare(b.Direction, a.Direction))
	}
	slices.SortFunc(r.Clients, heaviestFirst)
	slices.SortFunc(r.Topics, heaviestFirst)
	return r
}

func (a *account) appendRows(rows []Row, name string) []Row {
	for d, direction := range [...]string{Produce: "produce", Fetch: "fetch"} {
		f := &a.flows[d]
		all, latest := f.earlier.plus(1, &f.current), f.faded.plus(1, &f.current)
		if all == (sums{}) {
			continue
		}
		row := Row{
			Name: name, Direction: direction, ClientBytes: int64(all.clientBytes), BrokerBytes: int64(all.brokerBytes),
			Batches: int64(all.batches), Records: int64(all.records), Errors: int64(all.errors), CPUSeconds: all.cpuSeconds,
			Idempotent: latest.mostly(latest.sequenced), Remedy: latest.remedy(Direction(d)),
		}
		if latest.batches > 0 {
			row.RecordsPerBatch = math.Round(10*latest.records/latest.batches) / 10
		}
		if latest.batches > 0 && latest.codec().Valid() {
			row.Codec = latest.codec().String()
		}
		rows = append(rows, row)
	}
	return rows
}

func (s *sums) mostly(bytes float64) bool { return bytes > s.clientBytes/2 }

func (s *sums) codec() codec.Codec {
	return codec.Codec(slices.Index(s.byCodec[:], slices.Max(s.byCodec[:])))
}

func (s *sums) remedy(d Direction) string {
	// Below both, a batch costs the broker far more than its records do, and compresses badly.
	const fewRecords, fewBytes = 10, 4 << 10
	small := s.records < fewRecords*s.batches && s.clientBytes < fewBytes*s.batches
	in, out := s.clientBytes, s.brokerBytes
	if d == Fetch {
		in, out = out, in
	}
	switch {
	case s.errors > s.batches/2:
		return FixErrors
	case s.batches == 0, s.mostly(s.merged):
		return None
	case small && d == Fetch:
		return MergeFetch
	case small && (s.mostly(s.sequenced) || s.mostly(s.merges)):
		return Linger
	case small:
		return Merge
	case math.Abs(out-in) > in/50: // a rule or an old client already decides the codec
		return None
	case s.codec() == codec.None:
		return Compress
	case s.codec() != codec.Zstd && d == Produce:
		return Zstd
	default:
		return None
	}
}
