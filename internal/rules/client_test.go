package rules

import (
	"fmt"
	"math"
	"net/netip"
	"testing"

	"kproxy/codec"
	"kproxy/rewrite"
)

func TestRaisingPercentOnlyAddsClients(t *testing.T) {
	const clients = 10_000
	chosen := map[Client]bool{}
	for _, percent := range []float64{0, 0.5, 5, 50, 100} {
		table, n := NewTable(List{{Percent: &percent, Produce: &rewrite.Target{Recompress: true}}}), 0.0
		for i := range clients {
			c := Client{ID: fmt.Sprint("app-", i%100), Host: netip.AddrFrom4([4]byte{10, 0, 0, byte(i / 100)})}
			if table.ForClient(c).ChangesProduce {
				chosen[c], n = true, n+1
			} else if chosen[c] {
				t.Fatalf("%v%% has dropped %v", percent, c)
			}
		}
		if share := percent / 100; math.Abs(n-share*clients) > 3*math.Sqrt(clients*share*(1-share)) {
			t.Errorf("%v%% chooses %v of %d", percent, n, clients)
		}
	}
}

// The figure is the first four bytes of: printf 'web\00010.0.16.7' | sha256sum
func TestEveryReleaseChoosesTheSameClients(t *testing.T) {
	for _, host := range []string{"10.0.16.7", "::ffff:10.0.16.7"} {
		if got := (Client{ID: "web", Host: netip.MustParseAddr(host)}).rank(); math.Abs(got-21.6002938) > 1e-6 {
			t.Errorf("the rank at %s is %v", host, got)
		}
	}
}

func TestZonesAndPercentOutlastRewritingBeingOff(t *testing.T) {
	table := NewTable(List{{Zones: []string{"a"}, Percent: new(50.0), Fetch: &Fetch{Accept: []codec.Codec{}}}}.Clone().RequiredOnly())
	in := Client{ID: "web", Host: netip.MustParseAddr("10.0.16.7"), Zone: "a"}
	elsewhere, unchosen := in, in
	for elsewhere.Zone = "b"; unchosen.rank() < 50; {
		unchosen.ID += "x"
	}
	if !table.ForClient(in).ChangesFetch || table.ForClient(elsewhere).ChangesFetch || table.ForClient(unchosen).ChangesFetch {
		t.Error("the accept list is for other clients than the rule")
	}
}
