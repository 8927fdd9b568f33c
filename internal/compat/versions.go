// Package compat translates between API versions, kmsg in and kmsg out. One
// table says both what is advertised and what is translated.
package compat

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Versions at which the record-carrying APIs changed in ways that matter here.
const (
	// ProduceV2Format and FetchV2Format are the first to carry format v2.
	ProduceV2Format = 3
	FetchV2Format   = 4
	// FetchV1Format is the first to carry format v1.
	FetchV1Format = 2
	// ProduceZstd and FetchZstd are the first to allow zstd (KIP-110).
	ProduceZstd = 7
	FetchZstd   = 10
	// FetchMaxBytes is the first with a limit on the whole reply (KIP-74).
	FetchMaxBytes = 3
	// FetchSessions is the first with sessions (KIP-227).
	FetchSessions = 7
	// ProduceFlexible is the first with tagged fields (KIP-482).
	ProduceFlexible = 9
	// TopicIDs is the first of both that names topics by id (KIP-516).
	TopicIDs = 13
)

// Range is an unbroken run of versions.
type Range struct{ Min, Max int16 }

// Has reports whether version is in r.
func (r Range) Has(version int16) bool { return r.Min <= version && version <= r.Max }

// Versions is what one broker serves. It is empty for a broker too old to say.
type Versions map[kmsg.Key]Range

// VersionsOf reads a broker's ApiVersions reply.
func VersionsOf(resp *kmsg.ApiVersionsResponse) Versions {
	v := make(Versions, len(resp.ApiKeys))
	for _, k := range resp.ApiKeys {
		v[kmsg.Key(k.ApiKey)] = Range{k.MinVersion, k.MaxVersion}
	}
	// Kafka 4 lists Produce from v0, to keep librdkafka compressing, and yet
	// refuses v0-2 (KAFKA-18659). Its Fetch range gives it away.
	if produce, ok := v[kmsg.Produce]; ok && v[kmsg.Fetch].Min >= FetchV2Format {
		v[kmsg.Produce] = Range{max(produce.Min, ProduceV2Format), produce.Max}
	}
	return v
}

// Serves reports whether the broker has said that it serves a version.
func (v Versions) Serves(key kmsg.Key, version int16) bool {
	r, ok := v[key]
	return ok && r.Has(version)
}

// Upstream returns the version in which a request goes to the broker, or false
// if neither the broker nor a translation supports it.
func (v Versions) Upstream(key kmsg.Key, version int16) (int16, bool) {
	if _, listed := v[key]; !listed || v.Serves(key, version) {
		return version, true // what it has not spoken of is the broker's to refuse
	}
	switch a := table[key]; {
	case v.raises(key) && version >= 0 && version < a.kafka4:
		return a.kafka4, true
	case v.lowers(key) && version > v[key].Max && version <= a.lower.upTo:
		return v[key].Max, true
	default:
		return 0, false
	}
}

func (v Versions) raises(key kmsg.Key) bool {
	return table[key].kafka4 > 0 && v.Serves(key, table[key].kafka4)
}

func (v Versions) lowers(key kmsg.Key) bool {
	lower := table[key].lower
	return lower.upTo > 0 && lower.brokers.Has(v[key].Max)
}

// AsKafka4 returns v without the versions that Kafka 4.0 removed.
func (v Versions) AsKafka4() Versions {
	strict := maps.Clone(v)
	for key, served := range v {
		if v.raises(key) {
			strict[key] = Range{max(served.Min, table[key].kafka4), served.Max}
		}
	}
	return strict
}

// Advertise edits a broker's ApiVersions reply to what works through kproxy.
func (v Versions) Advertise(resp *kmsg.ApiVersionsResponse) {
	for i := range resp.ApiKeys {
		k := &resp.ApiKeys[i]
		key := kmsg.Key(k.ApiKey)
		if newest, ok := Newest(key); ok {
			k.MaxVersion = min(k.MaxVersion, newest)
		}
		if v.raises(key) {
			k.MinVersion = 0
		}
		if v.lowers(key) {
			k.MaxVersion = table[key].lower.offered
		}
	}
	resp.ApiKeys = slices.DeleteFunc(resp.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool { return k.MinVersion > k.MaxVersion })
}
