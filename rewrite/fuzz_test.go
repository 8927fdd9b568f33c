package rewrite_test

import (
	"bytes"
	"slices"
	"testing"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/rewrite"
)

// FuzzRewrite gives the input a valid checksum, so that the parsers behind it
// are reached. Whatever is written must be valid and hold the same records.
func FuzzRewrite(f *testing.F) {
	for magic := range int8(3) {
		for _, c := range batchtest.Codecs[:4] {
			f.Add(encode(magic, c, batchtest.Text(5, 1+2*int(c))), uint8(magic+1), uint8(c+1), true)
		}
	}
	f.Add(batchtest.Marker(3, 1), uint8(0), uint8(0), false)
	cached := caching(1 << 20)
	f.Fuzz(func(t *testing.T, set []byte, magic, c uint8, fetching bool) {
		if len(set) >= 26 {
			set = batchtest.Reseal(bytes.Clone(set))
		}
		want := format(int8(magic % 3))
		policy := rewrite.Policy{Target: to(codec.Codec(c % 5)), Peer: rewrite.Peer{MinFormat: want, MaxFormat: want}}
		do := produce
		if fetching {
			do = fetch
		}
		res, _ := do(t, set, policy)
		for _, offset := range []int64{0, 0, 6} {
			sameAsUncached(t, cached, rewrite.Partition{Records: set, Policy: policy, Offset: offset})
		}
		if res.Err != nil || !res.Changed || set[16] == 2 && want == rewrite.V2 && c%5 == uint8(codec.None) {
			return // fetched v2 is decompressed unread
		}
		got := batchtest.Records(t, res.Records())
		if before, err := batchtest.Decode(set); err == nil && fetching && len(got) > 0 {
			batchtest.Equal(t, got, batchtest.InFormat(int8(magic%3), before[0].Records))
		}
	})
}

// FuzzMerge holds two batches, merged or not, to the records that they have apart.
func FuzzMerge(f *testing.F) {
	f.Add(batchtest.V2(codec.None, batchtest.Text(0, 2)), batchtest.V2(codec.None, batchtest.Text(4, 1)))
	f.Add(batchtest.V2(codec.Snappy, batchtest.Text(0, 1)), batchtest.Marker(1, 1))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		if len(first) < 26 || len(second) < 26 {
			return
		}
		set := slices.Concat(batchtest.Reseal(bytes.Clone(first)), batchtest.Reseal(bytes.Clone(second)))
		res, _ := fetch(t, set, rewrite.Policy{Target: rewrite.Target{Merge: rewrite.MergeAll}})
		if _, err := batchtest.Decode(set); err == nil && res.Err == nil && first[16] == 2 && second[16] == 2 {
			batchtest.Equal(t, batchtest.Records(t, res.Records()), batchtest.Records(t, set))
		}
	})
}
