package demo

import (
	"fmt"

	"kproxy/codec"
	"kproxy/proxy"
	"kproxy/rewrite"
)

// A stream is a topic, the way that it is written, and the codec that kproxy stores it in.
type stream struct {
	kind         kind
	sent, stored codec.Codec
	merge        rewrite.Merge
}

type kind int

const (
	// batched is one current producer that fills its batches.
	batched kind = iota
	// old clients speak Kafka 0.8: version 0 of every request, and format v0.
	old
	// crowded is many producers that send one record a request, which kproxy merges as merge says.
	crowded
	// single sends one record a batch. Those are stored as they are, and kproxy
	// compresses them to zstd on the way out, after merging them as merge says.
	single
)

// compressors are all the codecs but none.
var compressors = codec.All()[1:]

var streams = func() (all []stream) {
	for _, c := range compressors {
		all = append(all, stream{stored: c})
	}
	for _, c := range compressors {
		all = append(all, stream{sent: c, stored: codec.Zstd})
	}
	return append(all,
		stream{kind: old, stored: codec.Zstd},
		stream{kind: crowded, stored: codec.Zstd},
		stream{kind: crowded, stored: codec.Zstd, merge: rewrite.MergeNonIdempotent},
		stream{kind: single},
		stream{kind: single, merge: rewrite.MergeAll},
	)
}()

func (s stream) topic() string {
	switch s.kind {
	case old:
		return "old-client"
	case crowded:
		return fmt.Sprintf("produce-merge-%s", s.merge)
	case single:
		return fmt.Sprintf("fetch-merge-%s", s.merge)
	default:
		return fmt.Sprintf("%s-to-%s", s.sent, s.stored)
	}
}

func (s stream) rule() proxy.Rule {
	rule := proxy.Rule{Topics: []string{s.topic()}, Produce: &rewrite.Target{Recompress: true, Codec: s.stored}}
	switch {
	case s.kind == old:
		rule.Fetch = &proxy.FetchRule{Accept: []codec.Codec{codec.None}}
	case s.kind == single:
		rule.Fetch = &proxy.FetchRule{Target: rewrite.Target{Recompress: true, Codec: codec.Zstd, Merge: s.merge}}
	case s.merge != rewrite.MergeNone:
		rule.Produce.Merge, rule.ProduceMaxWait = s.merge, crowdWait
	}
	return rule
}
