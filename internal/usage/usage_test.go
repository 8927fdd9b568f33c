package usage

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"kproxy/codec"
)

func TestIDsThatDifferInCountersOrUUIDsAreOne(t *testing.T) {
	for id, want := range map[string]string{
		"producer-7":                          "producer-*",
		"producer12":                          "producer*",
		"worker12Producer":                    "worker*Producer",
		"svc123e4567e89b12d3a456426614174000": "sv*",
		"3-worker":                            "*-worker",
		"app-123e4567-e89b-12d3-a456-426614174000-StreamThread-1-producer": "app-*-StreamThread-*-producer",
		"app123E4567-E89B-12D3-A456-426614174000":                          "app*",
		"etl.123e4567e89b12d3a456426614174000":                             "etl.*",
		"shipper@4f9a1c2b7d3e":                                             "shipper@*",
		"k8s-log4j":                                                        "k8s-log4j",
		"rdkafka":                                                          "rdkafka",
		"größe":                                                            "größe",
		"":                                                                 "(none)",
		"(other)":                                                          `"(other)"`,
		"a\n\u202e\xffb":                                                   "a???b",
	} {
		if got := Name(id); got != want {
			t.Errorf("%q counts as %q, want %q", id, got, want)
		}
	}
	if got := Name("x" + strings.Repeat("é", 16000)); len(got) > maxName || !utf8.ValidString(got) {
		t.Errorf("a long id counts as %q", got)
	}
}

func send(t *Table, client string, bytes int) {
	t.Meter(Produce).Add(client, "orders", &Part{Batches: 1, Records: 1, ClientBytes: bytes, BrokerBytes: bytes})
}

func names(t *Table) (names []string) {
	for _, row := range t.Report().Clients {
		names = append(names, row.Name)
	}
	slices.Sort(names)
	return names
}

func TestAHeavyClientGetsItsRowAmidAFloodOfShortLivedOnes(t *testing.T) {
	const room, flood = 100, 5 * maxCandidates
	table := NewTable(room)
	for r := range 4 { // the heavy one comes in the second round, and so has waited half a minute
		for i := range flood {
			if send(table, fmt.Sprint("brief-", r, "-", i), 1000); r > 0 && i%100 == 0 {
				send(table, "heavy", 2000)
			}
		}
		if table.endRound(); len(table.clients) > room || len(table.candidates) > maxCandidates {
			t.Fatalf("%d clients and %d candidates", len(table.clients), len(table.candidates))
		}
	}
	send(table, "heavy", 1)
	got := names(table)
	if !slices.Contains(got, "heavy") {
		t.Errorf("the rows are %q", got)
	}
	if i := slices.IndexFunc(got, func(name string) bool {
		return strings.HasPrefix(name, "brief-") && !strings.HasPrefix(name, "brief-0-")
	}); i >= 0 {
		t.Errorf("%s has displaced another, though it had gone", got[i])
	}
}

func TestClientsAlikeDoNotTakeTurnsAndOneThatStopsMakesRoom(t *testing.T) {
	table := NewTable(1)
	first, write := table.Meter(Produce), &Part{ClientBytes: 1000}
	for range 10 {
		first.Add("first", "orders", write)
		send(table, "second", 1500)
		table.endRound()
	}
	if got := table.Report().Clients; got[0].Name != Other || got[0].ClientBytes != 15000 || got[1].Name != "first" || got[1].ClientBytes != 10000 {
		t.Errorf("the rows are %+v", got)
	}
	for range 3 {
		send(table, "second", 1500)
		table.endRound()
	}
	if got := names(table); !slices.Equal(got, []string{Other, "second"}) {
		t.Errorf("the rows are %q", got)
	}
	before := table.Report().Clients[0]
	if first.Add("first", "orders", write); table.Report().Clients[0].ClientBytes != before.ClientBytes+1000 {
		t.Error("a client that has lost its row is not counted with the others")
	}
}

func TestAHugeJobThatHasEndedKeepsItsRowUnderAMinute(t *testing.T) {
	table := NewTable(1)
	send(table, "job", 1<<40)
	for range time.Minute / round {
		send(table, "steady", 1000)
		table.endRound()
	}
	if table.clients["steady"] == nil {
		t.Errorf("the rows are %q", names(table))
	}
}

func TestRemedies(t *testing.T) {
	batch := func(c codec.Codec, records, client, broker int) Part {
		return Part{Codec: c, Batches: 1, Records: records, ClientBytes: client, BrokerBytes: broker}
	}
	tiny := batch(codec.None, 1, 300, 300)
	sequenced, merged, refused := tiny, tiny, tiny
	sequenced.Sequenced, merged.Merged, refused.Errors = true, true, 1
	for i, c := range []struct {
		Direction
		Part
		want string
	}{
		{Produce, tiny, Merge},
		{Produce, batch(codec.None, 1, 300, 250), Merge},
		{Produce, sequenced, Linger},
		{Produce, merged, None},
		{Produce, Part{Merges: true, Batches: 1, Records: 1, ClientBytes: 300}, Linger},
		{Produce, refused, FixErrors},
		{Fetch, tiny, MergeFetch},
		{Fetch, Part{Errors: 1}, FixErrors},
		{Produce, batch(codec.None, 1, 100_000, 100_000), Compress},
		{Produce, batch(codec.None, 100, 30_000, 5000), None},
		{Produce, batch(codec.LZ4, 100, 8000, 8000), Zstd},
		{Produce, batch(codec.Zstd, 100, 5000, 5000), None},
		{Fetch, batch(codec.LZ4, 100, 8000, 8000), None},
	} {
		table := NewTable(1)
		table.Meter(c.Direction).Add("app", "orders", &c.Part)
		if r := table.Report(); r.Clients[0].Remedy != c.want || r.Topics[0].Remedy != c.want {
			t.Errorf("case %d: %+v, want %s", i, r, c.want)
		}
	}
}

func TestARemedyGoesOnceItIsTaken(t *testing.T) {
	table := NewTable(1)
	for range 1000 {
		send(table, "app", 300)
		table.endRound()
	}
	for range 6 {
		table.Meter(Produce).Add("app", "orders", &Part{Codec: codec.Zstd, Batches: 1, Records: 50, ClientBytes: 2000, BrokerBytes: 2000})
		table.endRound()
	}
	for range 100 {
		table.endRound()
	}
	if got := table.Report().Clients[0]; got.Remedy != None || got.Codec != "zstd" || got.Records != 1300 {
		t.Errorf("the row is %+v", got)
	}
}
