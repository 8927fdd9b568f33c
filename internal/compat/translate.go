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

// Throttle returns that of a reply, which now has the client's version and came in
// another. It takes it out if a broker from before KIP-219 has waited it out
// already, and the client would do so again.
func Throttle(resp kmsg.Response, upstream int16) time.Duration {
	throttled, ok := resp.(interface {
		kmsg.ThrottleResponse
		kmsg.SetThrottleResponse
	})
	if !ok {
		return 0
	}
	if clientsWait := table[kmsg.Key(resp.Key())].selfThrottling; upstream < clientsWait && resp.GetVersion() >= clientsWait {
		throttled.SetThrottle(0)
	}
	millis, _ := throttled.Throttle()
	return time.Duration(max(millis, 0)) * time.Millisecond
}
