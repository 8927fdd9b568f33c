package compat

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Translate turns req into the given version, which came from Upstream. The
// function that it returns turns the broker's reply into the client's. Fields
// that only one of the two versions has are dropped, or get Kafka's defaults.
func Translate(req kmsg.Request, version int16) func(kmsg.Response) {
	original := req.GetVersion()
	a := table[kmsg.Key(req.Key())]
	edit := a.raise
	if version < original {
		edit = a.lower.fit
	}
	var fit func(kmsg.Response)
	if edit != nil {
		fit = edit(req, version)
	}
	req.SetVersion(version)
	return func(resp kmsg.Response) {
		if fit != nil {
			fit(resp)
		}
		resp.SetVersion(original)
	}
}

// Throttle sees to it that exactly one side waits out the throttle of a
// translated reply, which now has the client's version and came in another. It
// returns for how long the client must be made to wait, by reading no more from it.
//
// Before KIP-219 a broker held the reply, and reported the time as spent. Now it
// answers at once and leaves the waiting to the client.
func Throttle(resp kmsg.Response, upstream int16) time.Duration {
	throttled, ok := resp.(interface {
		kmsg.ThrottleResponse
		kmsg.SetThrottleResponse
	})
	if !ok {
		return 0
	}
	millis, _ := throttled.Throttle()
	brokerWaited := upstream < resp.GetVersion() && upstream < table[kmsg.Key(resp.Key())].selfThrottling
	clientWaits := resp.GetVersion() >= table[kmsg.Key(resp.Key())].selfThrottling
	switch {
	case brokerWaited && clientWaits:
		throttled.SetThrottle(0)
	case !brokerWaited && !clientWaits:
		return time.Duration(max(millis, 0)) * time.Millisecond
	}
	return 0
}
