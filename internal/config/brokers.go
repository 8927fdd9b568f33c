package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"kproxy/internal/address"
	"kproxy/proxy"
)

const brokersKey = "upstream.brokers"

// nodeKey is the path of one node's entry in a nodeMap.
func nodeKey(path string, id int32) string { return join(path, fmt.Sprint(id)) }

func brokerKey(id int32) string { return nodeKey(brokersKey, id) }

func brokerMap(dst *map[int32]string) field {
	return nodeMap(dst, address.ParseBroker, func(d *decoder, path string) {
		d.fail(path, `expected node ids with their addresses, as in {1: "kafka-1:9092"}; addresses alone go in upstream.bootstrap`)
		d.failed["upstream.bootstrap"] = true
	})
}

// nodeMap takes a value for each node id. notMap reports anything else.
func nodeMap[T any](dst *map[int32]T, parse parser[T], notMap func(d *decoder, path string)) field {
	return bind(dst, func(d *decoder, path string, n *yaml.Node) {
		if isNull(n) || n.Kind != yaml.ScalarNode && len(n.Content) == 0 {
			d.unset(path)
			return
		}
		if n.Kind != yaml.MappingNode {
			notMap(d, path)
			return
		}
		*dst = map[int32]T{}
		for _, e := range d.entries(n) {
			id, err := parseNodeID(e.name.Value)
			entry := nodeKey(path, id)
			switch {
			case err != nil && isNull(e.value) && strings.Contains(e.name.Value, ":") && !mayHoldSecret(e.name.Value):
				d.failAt(e.name.Line, path, fmt.Sprintf("%q is one word; did you mean %q, with a space?", e.name.Value, strings.Replace(e.name.Value, ":", ": ", 1)))
			case err != nil:
				d.failAt(e.name.Line, path, "node id "+err.Error())
			case d.given(entry):
				d.failAt(e.name.Line, path, fmt.Sprintf("node %d is already set on line %d; keep one of the two", id, d.lines[entry]))
			default:
				d.lines[entry] = e.name.Line
				var value T
				if scalar(&value, parse).set(d, entry, unalias(e.value)); !d.failed[entry] {
					(*dst)[id] = value
				}
			}
		}
	})
}

func (c *Config) nodeIDs() []int32 { return slices.Sorted(maps.Keys(c.Proxy.Brokers)) }

// dialled returns every broker's address that the file gives.
func (c *Config) dialled() []string {
	addresses := slices.Clone(c.Proxy.Bootstrap)
	for _, id := range c.nodeIDs() {
		addresses = append(addresses, c.Proxy.Brokers[id])
	}
	return addresses
}

func (c *Config) checkBrokers(d *decoder) {
	if len(c.Proxy.Brokers) == 0 || !d.sound("routing.mode", "routing.first_port", "routing.first_node_id", "listen.address", "admin.address") {
		return
	}
	if mode := c.Proxy.Routing.Mode; !frontsCluster(mode) {
		d.warn(brokersKey, fmt.Sprintf("has no effect in mode %s; it is for mode ports or sni", mode))
		return
	}
	own := []string{c.Proxy.Listen, c.AdminAddress}
	if c.Proxy.Routing.Mode == proxy.Ports {
		own = append(own, c.checkBrokerPorts(d)...)
	}
	seen := map[string]int32{}
	for _, id := range c.nodeIDs() {
		addr := c.Proxy.Brokers[id]
		if c.isOwn(addr, own) {
			d.fail(brokerKey(id), fmt.Sprintf("%q is kproxy's own address; give the broker's", addr))
		} else if other, repeated := seen[addr]; repeated {
			d.warn(brokerKey(id), fmt.Sprintf("%q is also the address of node %d", addr, other))
		}
		seen[addr] = id
	}
}

// isOwn reports whether an address leads to one of kproxy's listeners, by its
// own host or by a name that kproxy advertises.
func (c *Config) isOwn(addr string, listeners []string) bool {
	host, port := address.Split(addr)
	return slices.ContainsFunc(listeners, func(listener string) bool {
		_, ownPort := address.Split(listener)
		return address.Reaches(addr, listener) || host == c.Proxy.Routing.AdvertisedHost && port == ownPort && listener != c.AdminAddress
	})
}
