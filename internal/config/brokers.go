package config

import (
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"

	"gopkg.in/yaml.v3"

	"kproxy/proxy"
)

const brokersKey = "upstream.brokers"

var parseNodeID = integer[int32](0, math.MaxInt32)

// brokerKey is the path of one broker's entry.
func brokerKey(id int32) string { return join(brokersKey, fmt.Sprint(id)) }

func brokerMap(dst *map[int32]string) field {
	return bind(dst, func(d *decoder, path string, n *yaml.Node) {
		if isNull(n) || n.Kind != yaml.ScalarNode && len(n.Content) == 0 {
			d.unset(path)
			return
		}
		if n.Kind != yaml.MappingNode {
			d.fail(path, `expected node ids with their addresses, as in {1: "kafka-1:9092"}; addresses alone go in upstream.bootstrap`)
			d.failed["upstream.bootstrap"] = true
			return
		}
		*dst = map[int32]string{}
		for _, e := range d.entries(n) {
			id, err := parseNodeID(e.name.Value)
			if err != nil {
				d.failAt(e.name.Line, path, "node id "+err.Error())
				continue
			}
			if d.given(brokerKey(id)) {
				d.failAt(e.name.Line, path, fmt.Sprintf("node %d is already set on line %d; keep one of the two", id, d.lines[brokerKey(id)]))
				continue
			}
			d.lines[brokerKey(id)] = e.name.Line
			var address string
			if scalar(&address, parseBrokerAddress).set(d, brokerKey(id), unalias(e.value)); address != "" {
				(*dst)[id] = address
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
		address := c.Proxy.Brokers[id]
		if c.isOwn(address, own) {
			d.fail(brokerKey(id), fmt.Sprintf("%q is kproxy's own address; give the broker's", address))
		} else if other, repeated := seen[address]; repeated {
			d.warn(brokerKey(id), fmt.Sprintf("%q is also the address of node %d", address, other))
		}
		seen[address] = id
	}
}

// checkBrokerPorts returns the addresses on which kproxy will listen for the brokers.
func (c *Config) checkBrokerPorts(d *decoder) []string {
	routing := c.Proxy.Routing
	host, listenPort := hostPort(c.Proxy.Listen)
	if routing.FirstPort == 0 && listenPort != 0 {
		routing.FirstPort = listenPort + 1
	}
	if routing.FirstPort == 0 { // each gets a free port
		return nil
	}
	var addresses []string
	for _, id := range c.nodeIDs() {
		port := int64(routing.FirstPort) + int64(id) - int64(routing.FirstNodeID)
		address := net.JoinHostPort(host, strconv.FormatInt(port, 10))
		switch {
		case id < routing.FirstNodeID:
			d.fail(brokerKey(id), fmt.Sprintf("this id is below routing.first_node_id, %d, so it has no port", routing.FirstNodeID))
		case port > maxPort:
			d.fail(brokerKey(id), fmt.Sprintf("this id would need port %d; set routing.first_node_id to the lowest id", port))
		case collide(address, c.Proxy.Listen) || collide(address, c.AdminAddress):
			d.fail(brokerKey(id), fmt.Sprintf("this id would need port %d, on which kproxy itself listens; change routing.first_port", port))
		default:
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// isOwn reports whether an address leads to one of kproxy's listeners, by its
// own host or by a name that kproxy advertises.
func (c *Config) isOwn(address string, listeners []string) bool {
	host, port := hostPort(address)
	return slices.ContainsFunc(listeners, func(listener string) bool {
		_, ownPort := hostPort(listener)
		return reaches(address, listener) || host == c.Proxy.Routing.AdvertisedHost && port == ownPort && listener != c.AdminAddress
	})
}
