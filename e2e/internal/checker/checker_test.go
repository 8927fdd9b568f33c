package checker

import (
	"slices"
	"testing"

	"kproxy/e2e/internal/batch"
)

// sound returns a history, and a view that is true to it:
//
//	partition 0: a0 a1 a2 t0 (t2 aborted) t3
//	partition 1: t1 t4
//
// Only a0 and a1 were told their offsets. t3 and t4 are a transaction of unknown outcome.
func sound() (History, View) {
	view := make(View, 2)
	send := func(id string, partition int32, offset int64, told, shown bool) Sent {
		r := Label(batch.Record{Offset: offset, Timestamp: 7, Key: []byte{}, Value: []byte(id), Headers: []batch.Header{{Key: "h"}}}, id)
		if shown {
			view[partition] = append(view[partition], r)
		}
		if r.Headers = slices.Clone(r.Headers); !told {
			r.Offset = NoOffset
		}
		return Sent{partition, r}
	}
	history := History{
		{"a", Acknowledged, []Sent{send("a0", 0, 0, true, true)}},
		{"a", Acknowledged, []Sent{send("a1", 0, 1, true, true)}},
		{"a", Acknowledged, []Sent{send("a2", 0, 2, false, true)}},
		{"t", Acknowledged, []Sent{send("t0", 0, 3, false, true), send("t1", 1, 0, false, true)}},
		{"t", Aborted, []Sent{send("t2", 0, 5, false, false)}},
		{"t", Unknown, []Sent{send("t3", 0, 7, false, true), send("t4", 1, 2, false, true)}},
	}
	return history, view
}

func TestEachPlantedFaultIsNamedAndNothingElse(t *testing.T) {
	at := func(offset int64, r batch.Record) batch.Record { r.Offset = offset; return r }
	for name, c := range map[string]struct {
		plant func(History, View)
		want  Kind
	}{
		"nothing":                    {func(History, View) {}, ""},
		"an unknown write is absent": {func(_ History, v View) { v[0], v[1] = v[0][:4], v[1][:1] }, ""},
		"an unknown write comes late": {func(h History, v View) {
			h[2].Outcome, h[2].Producer = Unknown, "t"
			v[0][2], v[0][3] = at(2, v[0][3]), at(3, v[0][2])
		}, ""},
		"it comes late on its own connection": {func(h History, v View) {
			h[2].Outcome = UnknownInOrder
			h[3].Producer = "a"
			v[0][2], v[0][3] = at(2, v[0][3]), at(3, v[0][2])
		}, Reordered},
		"a record is dropped":            {func(_ History, v View) { v[0] = v[0][1:] }, Lost},
		"half a commit is dropped":       {func(_ History, v View) { v[1] = v[1][1:] }, Lost},
		"a record is delivered twice":    {func(_ History, v View) { v[0] = slices.Insert(v[0], 1, v[0][0]) }, Repeated},
		"an unknown one is stored twice": {func(_ History, v View) { v[0] = append(v[0], at(9, v[0][4])) }, Repeated},
		"offsets go back":                {func(_ History, v View) { v[0][2], v[0][3] = v[0][3], v[0][2] }, Reordered},
		"a producer's order is swapped":  {func(_ History, v View) { v[1][0], v[1][1] = at(0, v[1][1]), at(2, v[1][0]) }, Reordered},
		"an empty key turns null":        {func(_ History, v View) { v[0][0].Key = nil }, Changed},
		"a value changes":                {func(_ History, v View) { v[0][4].Value = []byte("x") }, Changed},
		"a header changes":               {func(_ History, v View) { v[0][0].Headers[0].Value = []byte{} }, Changed},
		"a timestamp changes":            {func(_ History, v View) { v[0][0].Timestamp++ }, Changed},
		"another offset is acknowledged": {func(h History, _ View) { h[1].Records[0].Offset++ }, Moved},
		"a record changes partition":     {func(_ History, v View) { v[0], v[1] = v[0][:4], append(v[1][:1], at(1, v[0][4]), v[1][1]) }, Moved},
		"an aborted record shows":        {func(h History, v View) { v[0] = slices.Insert(v[0], 4, at(5, h[4].Records[0].Record)) }, AbortedShown},
		"half an unknown write shows":    {func(_ History, v View) { v[1] = v[1][:1] }, Torn},
		"a stranger shows":               {func(_ History, v View) { v[1] = append(v[1], batch.Record{Offset: 9}) }, Invented},
	} {
		t.Run(name, func(t *testing.T) {
			history, view := sound()
			c.plant(history, view)
			violations := Check(history, view)
			var got Kind
			for _, v := range violations {
				got += v.Kind
			}
			if got != c.want {
				t.Errorf("got %v, want only %q", violations, c.want)
			}
		})
	}
}
