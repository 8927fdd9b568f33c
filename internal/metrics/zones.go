package metrics

import (
	"maps"
	"net/netip"
	"slices"
)

// ZoneOf returns the zone with the longest prefix that holds a client's address.
func ZoneOf(zones map[string][]netip.Prefix, client netip.Addr) string {
	client = client.Unmap().WithZone("")
	name, longest := other, -1
	for zone, prefixes := range zones {
		for _, prefix := range prefixes {
			if prefix.Contains(client) && (prefix.Bits() > longest || prefix.Bits() == longest && zone < name) {
				name, longest = zone, prefix.Bits()
			}
		}
	}
	return name
}

// ZoneNames returns all that ZoneOf can.
func ZoneNames(zones map[string][]netip.Prefix) []string {
	return append(slices.Sorted(maps.Keys(zones)), other)
}

// Zones returns those that were set last, for reading only.
func (m *Metrics) Zones() map[string][]netip.Prefix { return *m.zones.Load() }

// SetZones applies to the series of new connections, and to rules from their next reload.
func (m *Metrics) SetZones(zones map[string][]netip.Prefix) {
	own := map[string][]netip.Prefix{}
	for name, networks := range zones {
		own[name] = slices.Clone(networks)
	}
	for _, name := range ZoneNames(own) { // A rate needs a series from before its first bytes.
		m.Flow(Produce, name)
		m.Flow(Fetch, name)
	}
	m.zones.Store(&own)
}
