package metrics

import (
	"net/netip"
	"testing"
)

func TestZonesThatTheCallerChangesLaterStayAsTheyWere(t *testing.T) {
	zones := map[string][]netip.Prefix{"a": {netip.MustParsePrefix("10.0.0.0/8")}}
	m := New(nil, Options{Zones: zones})
	zones["a"][0] = netip.Prefix{}
	zones["b"] = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/16")}
	if ZoneOf(m.Zones(), netip.MustParseAddr("10.0.0.1")) != "a" {
		t.Error("the client is no longer in zone a")
	}
}
