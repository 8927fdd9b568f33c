package checker

import (
	"strings"
	"testing"

	"kproxy/e2e/internal/batch"
)

// play reads events such as "a+" (assigned), "a3" (delivered), "a3!" (committed) and "a3?" (delivered with another value).
func play(script string) (events []Event) {
	for word := range strings.FieldsSeq(script) {
		e := Event{Step: Delivered, Member: word[:1], Record: batch.Record{Offset: int64(word[1] - '0')}}
		switch word[len(word)-1] {
		case '+':
			e.Step = Assigned
		case '!':
			e.Step = Committed
		case '?':
			e.Value = []byte("other")
		}
		events = append(events, e)
	}
	return events
}

func TestEachPlantedFaultOfAGroupIsNamedAndNothingElse(t *testing.T) {
	log := View{{{Offset: 0}, {Offset: 1}, {Offset: 3}, {Offset: 4}}} // 2 was aborted
	for name, c := range map[string]struct {
		script string
		want   Kind
	}{
		"a clean handover":              {"a+ a0 a1 a1! b+ b3 b4", ""},
		"what was not committed is due": {"a+ a0 a0! a1 a3 b+ b1 b3 b4", ""},
		"a commit's answer is lost":     {"a+ a0 a0! a1 b+ b3 b4", ""},
		"an expelled member reads on":   {"a+ a0 b+ b0 b1 b3 b3! a1 b4", ""},
		"a commit is forgotten":         {"a+ a0 a1 a1! b+ b1 b3 b4", Redelivered},
		"by the same member":            {"a+ a0 a1 a1! a+ a1 a3 a4", Redelivered},
		"a handover skips a record":     {"a+ a0 a0! b+ b3 b4", Lost},
		"a skip that a rebalance hides": {"a+ a0 a3 b+ b0 b1 b3 b4", Lost},
		"the end is missing":            {"a+ a0 a1 a3", Lost},
		"a repeat with no rebalance":    {"a+ a0 a1 a1 a3 a4", Repeated},
		"a value changes":               {"a+ a0 a1? a3 a4", Changed},
		"an aborted record shows":       {"a+ a0 a1 a2 a3 a4", Invented},
		"another's partition":           {"a+ a0 a1 a3 a4 b4", Invented},
	} {
		violations := CheckGroup(log, play(c.script))
		var got Kind
		for _, v := range violations {
			got += v.Kind
		}
		if got != c.want {
			t.Errorf("%s: got %v, want only %q", name, violations, c.want)
		}
	}
}
