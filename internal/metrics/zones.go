package metrics

import (
	"net/netip"

	"github.com/prometheus/client_golang/prometheus"
)

// Zone counts the bytes of the clients in one zone.
type Zone struct {
	produce, fetch struct{ client, broker prometheus.Counter }
}

// ZoneOf returns the zone with the longest prefix that holds a client's address.
func (m *Metrics) ZoneOf(client netip.Addr) *Zone {
	client = client.Unmap().WithZone("")
	name, longest := other, -1
	for zone, prefixes := range m.zones {
		for _, prefix := range prefixes {
			if prefix.Contains(client) && (prefix.Bits() > longest || prefix.Bits() == longest && zone < name) {
				name, longest = zone, prefix.Bits()
			}
		}
	}
	return m.zone(name)
}

func (m *Metrics) zone(name string) *Zone {
	counter := func(d Direction, p Peer) prometheus.Counter {
		return m.zoneBytes.WithLabelValues(string(d), string(p), name)
	}
	var z Zone
	z.produce.client, z.produce.broker = counter(Produce, Client), counter(Produce, Broker)
	z.fetch.client, z.fetch.broker = counter(Fetch, Client), counter(Fetch, Broker)
	return &z
}

// AddBytes counts delivered batches.
func (z *Zone) AddBytes(d Direction, p Peer, n int) { z.counter(d, p).Add(float64(n)) }

func (z *Zone) counter(d Direction, p Peer) prometheus.Counter {
	sides := &z.produce
	if d == Fetch {
		sides = &z.fetch
	}
	if p == Client {
		return sides.client
	}
	return sides.broker
}
