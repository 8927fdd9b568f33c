package compat

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// api is what kproxy does about the versions of one API.
type api struct {
	// newest, if not zero, is the last version that kproxy can relay. It is set
	// where kproxy must read every version, because of records or addresses.
	newest int16
	// kafka4 is the first version that Kafka 4.0 serves (KIP-896). Older requests
	// are raised to exactly this: each further step changes some behaviour.
	kafka4 int16
	// selfThrottling is the first version whose clients wait out a throttle (KIP-219).
	selfThrottling int16
	// raise fits an old request to kafka4, where more than the layout differs,
	// and returns what fits the reply to the old version.
	raise func(kmsg.Request) func(kmsg.Response)
}

var table = map[kmsg.Key]api{
	kmsg.Produce:          {newest: 13, kafka4: ProduceV2Format, selfThrottling: 6},
	kmsg.Fetch:            {newest: 18, kafka4: FetchV2Format, selfThrottling: 8},
	kmsg.ListOffsets:      {kafka4: 1, selfThrottling: 3, raise: typed(raiseListOffsets)},
	kmsg.Metadata:         {newest: 13},
	kmsg.FindCoordinator:  {newest: 6},
	kmsg.JoinGroup:        {kafka4: 2, selfThrottling: 3, raise: typed(raiseJoinGroup)},
	kmsg.ApiVersions:      {newest: 5},
	kmsg.DescribeCluster:  {newest: 2},
	kmsg.ShareFetch:       {newest: 2},
	kmsg.ShareAcknowledge: {newest: 2},
}

// typed lets a translation name its own request and reply types. It may return
// nil if the reply needs nothing but its version changed.
func typed[Req kmsg.Request, Resp kmsg.Response](f func(Req) func(Resp)) func(kmsg.Request) func(kmsg.Response) {
	return func(req kmsg.Request) func(kmsg.Response) {
		fit := f(req.(Req)) // the table pairs each key with its types
		if fit == nil {
			return nil
		}
		return func(resp kmsg.Response) { fit(resp.(Resp)) } // likewise
	}
}

// Newest returns the last version of an API that kproxy can relay, or false if
// it relays them all.
func Newest(key kmsg.Key) (int16, bool) {
	newest := table[key].newest
	return newest, newest > 0
}

// MayTranslate reports whether some broker would need this version translated.
func MayTranslate(key kmsg.Key, version int16) bool {
	return 0 <= version && version < table[key].kafka4
}

// Translate turns req into the given version, which came from Upstream. The
// function that it returns turns the broker's reply into the client's.
func Translate(req kmsg.Request, version int16) func(kmsg.Response) {
	original := req.GetVersion()
	var fit func(kmsg.Response)
	if raise := table[kmsg.Key(req.Key())].raise; raise != nil {
		fit = raise(req)
	}
	req.SetVersion(version)
	return func(resp kmsg.Response) {
		if fit != nil {
			fit(resp)
		}
		resp.SetVersion(original)
	}
}

// Throttle returns how long to hold back a translated reply, whose version is
// the client's. Clients from before KIP-219 expect the broker to do the waiting.
func Throttle(resp kmsg.Response) time.Duration {
	throttled, ok := resp.(kmsg.ThrottleResponse)
	if !ok || resp.GetVersion() >= table[kmsg.Key(resp.Key())].selfThrottling {
		return 0
	}
	millis, _ := throttled.Throttle()
	return time.Duration(max(millis, 0)) * time.Millisecond
}
