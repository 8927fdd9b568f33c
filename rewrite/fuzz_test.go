package rewrite_test

import (
	"bytes"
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
		if res.Err != nil || !res.Changed || set[16] == 2 && want == rewrite.V2 {
			return // v2 is recompressed unread
		}
		got := batchtest.Records(t, res.Records)
		if before, err := batchtest.Decode(set); err == nil && fetching && len(got) > 0 {
			batchtest.Equal(t, got, batchtest.InFormat(int8(magic%3), before[0].Records))
		}
	})
}
