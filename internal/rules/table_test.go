package rules

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"kproxy/codec"
	"kproxy/rewrite"
)

var codecs = []codec.Codec{codec.None, codec.Gzip, codec.LZ4, codec.Zstd}

func someOf[T any](rng *rand.Rand, all []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(T) bool { return rng.IntN(2) == 0 })
}

func randomList(rng *rand.Rand) List {
	list := make(List, rng.IntN(20))
	for i := range list {
		r := &list[i]
		globs := func() []string {
			all := []string{"a", "a*", "*b", "?", "[ab]?", "a/*", "*", "["}
			rng.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
			return all[:rng.IntN(3)]
		}
		target := func() rewrite.Target { // the level tells the rules apart
			return []rewrite.Target{{}, {Recompress: true, Codec: codec.Zstd, Level: i + 1}}[rng.IntN(2)]
		}
		r.Topics, r.ClientIDs = globs(), globs()
		if rng.IntN(2) == 0 {
			r.Produce = new(target())
		}
		if rng.IntN(2) == 0 {
			r.Fetch = &Fetch{Target: target(), MinBytes: i + 1, MaxWait: time.Duration(i + 1)}
			if rng.IntN(2) == 0 {
				r.Fetch.Accept = someOf(rng, codecs)
			}
		}
	}
	return list
}

// candidates are a client's rules with a section, up to the first for all topics.
func candidates(list List, client string, has func(Rule) bool) (found List) {
	for _, r := range list {
		if has(r) && matchAny(r.ClientIDs, client) {
			if found = append(found, r); len(r.Topics) == 0 {
				break
			}
		}
	}
	return found
}

func namesTopics(l List) bool { return len(l) > 0 && len(l[0].Topics) > 0 }

// firstMatch is the slow way to a Matcher's answers.
func firstMatch(l List, topic string) (rewrite.Target, Fetch) {
	if topic == "" && namesTopics(l) {
		var accept []codec.Codec
		if slices.ContainsFunc(l, func(r Rule) bool { return r.Fetch != nil && r.Fetch.Accept != nil }) {
			accept = slices.DeleteFunc(slices.Clone(codecs), func(c codec.Codec) bool {
				return slices.ContainsFunc(l, func(r Rule) bool {
					return r.Fetch != nil && r.Fetch.Accept != nil && !slices.Contains(r.Fetch.Accept, c)
				})
			})
		}
		return rewrite.Target{}, Fetch{Accept: accept}
	}
	var produce rewrite.Target
	var fetch Fetch
	if i := slices.IndexFunc(l, func(r Rule) bool { return matchAny(r.Topics, topic) }); i >= 0 {
		if l[i].Produce != nil {
			produce = *l[i].Produce
		}
		if l[i].Fetch != nil {
			fetch = *l[i].Fetch
		}
	}
	return produce, fetch
}

func TestATableAgreesWithTheFirstMatch(t *testing.T) {
	names := []string{"", "a", "b", "ab", "ba", "a/b", "other", strings.Repeat("b", longestTopic)}
	for seed := range uint64(300) {
		list := randomList(rand.New(rand.NewPCG(seed, 0)))
		table := NewTable(list.Clone())
		for _, client := range slices.Concat(names, names) { // the second time from memory
			m := table.ForClient(Client{ID: client})
			producing := candidates(list, client, func(r Rule) bool { return r.Produce != nil })
			fetching := candidates(list, client, func(r Rule) bool { return r.Fetch != nil })
			want := Matcher{
				ChangesProduce:     slices.ContainsFunc(producing, func(r Rule) bool { return *r.Produce != rewrite.Target{} }),
				ChangesFetch:       slices.ContainsFunc(fetching, func(r Rule) bool { return Changes(*r.Fetch) }),
				ProduceNamesTopics: namesTopics(producing), FetchNamesTopics: namesTopics(fetching),
				table: m.table, rules: m.rules, unnamed: m.unnamed,
			}
			if i := slices.IndexFunc(fetching, func(r Rule) bool { return len(r.Topics) == 0 }); i >= 0 {
				want.MinBytes, want.MaxWait = fetching[i].Fetch.MinBytes, fetching[i].Fetch.MaxWait
			}
			if !reflect.DeepEqual(*m, want) {
				t.Fatalf("seed %d, client %q: got %+v, want %+v", seed, client, *m, want)
			}
			for _, topic := range names {
				produce, _ := firstMatch(producing, topic)
				_, fetch := firstMatch(fetching, topic)
				if m.Produce(topic) != produce || !reflect.DeepEqual(m.Fetch(topic), fetch) {
					t.Fatalf("seed %d, %q on %q: got %+v and %+v, want %+v and %+v", seed, client, topic, m.Produce(topic), m.Fetch(topic), produce, fetch)
				}
			}
		}
		if !reflect.DeepEqual(table.rules, list) {
			t.Fatalf("seed %d: the table has changed its rules", seed)
		}
	}
}

func TestMadeUpNamesCostBoundedMemoryAndChangeNoAnswer(t *testing.T) {
	const bits, workers = 10, 4
	var list List
	for i := range bits { // so that every client has other rules
		glob := strings.Repeat("?", i) + "1*"
		list = append(list, Rule{ClientIDs: []string{glob}, Topics: []string{"t*"}, Produce: &rewrite.Target{Level: i + 1}})
	}
	table := NewTable(list)
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			for client := w; client < 1<<bits; client += workers {
				id := fmt.Sprintf("%0*b", bits, client)
				m := table.ForClient(Client{ID: id})
				for topic := range 2 * maxChoices >> bits {
					if got := m.Produce("t" + strconv.Itoa(topic)).Level; got != strings.IndexByte(id, '1')+1 {
						t.Errorf("client %s gets rule %d", id, got)
						return
					}
				}
			}
		})
	}
	wg.Wait()
	if len(table.matchers) != maxMatchers || len(table.choices) != maxChoices {
		t.Errorf("%d matchers and %d choices are remembered", len(table.matchers), len(table.choices))
	}
}

func TestClientsShareAMatcherAndAnImpossibleTopicIsNotRemembered(t *testing.T) {
	table := NewTable(List{{ClientIDs: []string{"a*"}, Topics: []string{"*"}, Produce: &rewrite.Target{Recompress: true}}})
	m := table.ForClient(Client{ID: "a1"})
	if m != table.ForClient(Client{ID: "a2"}) || m == table.ForClient(Client{ID: "b"}) {
		t.Error("matchers are not by their rules")
	}
	if got := m.Produce(strings.Repeat("t", longestTopic+1)); got != (rewrite.Target{}) || len(table.choices) > 0 {
		t.Errorf("got %+v, and %d choices are remembered", got, len(table.choices))
	}
}
