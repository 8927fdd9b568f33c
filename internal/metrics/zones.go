package metrics

import "net/netip"

// ZoneOf returns the zone with the longest prefix that holds a client's address.
func (m *Metrics) ZoneOf(client netip.Addr) string {
	client = client.Unmap().WithZone("")
	name, longest := other, -1
	for zone, prefixes := range m.zones {
		for _, prefix := range prefixes {
			if prefix.Contains(client) && (prefix.Bits() > longest || prefix.Bits() == longest && zone < name) {
				name, longest = zone, prefix.Bits()
			}
		}
	}
	return name
}

// startZone is there because a rate needs a series from before its first bytes.
func (m *Metrics) startZone(name string) {
	m.Flow(Produce, name)
	m.Flow(Fetch, name)
}
