package brokertest

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Range is the versions of one API that a broker serves.
type Range struct{ Min, Max int16 }

// Release is the APIs that a broker serves.
type Release map[kmsg.Key]Range

// Kafka3 serves every version that kmsg knows, the oldest included.
func Kafka3() Release {
	r := Release{}
	for key := range kmsg.Key(kmsg.MaxKey + 1) {
		if req := key.Request(); req != nil {
			r[key] = Range{0, req.MaxVersion()}
		}
	}
	return r
}

// Kafka4 lacks the versions that Kafka 4.0.0 removed from the client's main APIs.
func Kafka4() Release {
	r := Kafka3()
	for key, oldest := range map[kmsg.Key]int16{kmsg.Produce: 3, kmsg.Fetch: 4, kmsg.ListOffsets: 1, kmsg.JoinGroup: 2} {
		r[key] = Range{oldest, r[key].Max}
	}
	return r
}

func (r Release) serves(key kmsg.Key, version int16) bool {
	served, ok := r[key]
	return ok && served.Min <= version && version <= served.Max
}

// Listing returns the release's ApiVersions reply. Like Kafka's, it lists
// Produce from v0 whether or not that is served.
func (r Release) Listing() *kmsg.ApiVersionsResponse {
	resp := kmsg.NewPtrApiVersionsResponse()
	for _, key := range slices.Sorted(maps.Keys(r)) {
		k := kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MinVersion: r[key].Min, MaxVersion: r[key].Max}
		if key == kmsg.Produce {
			k.MinVersion = 0
		}
		resp.ApiKeys = append(resp.ApiKeys, k)
	}
	return resp
}
