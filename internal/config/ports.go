package config

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"

	"kproxy/internal/address"
)

const nodePortsKey = "routing.node_ports"

func nodePortMap(dst *map[int32]int) field {
	return nodeMap(dst, parsePort, func(d *decoder, path string) {
		d.fail(path, "expected node ids with their ports, as in {70001: 9200}")
	})
}

// Ports says which port is which broker's in mode ports.
func (c *Config) Ports() address.Ports {
	r := c.Proxy.Routing
	_, listenPort := address.Split(c.Proxy.Listen)
	return address.Ports{Listen: listenPort, First: r.FirstPort, FirstNode: r.FirstNodeID, Given: c.Proxy.NodePorts}
}

// onPort returns the address at which kproxy would listen for a broker.
func (c *Config) onPort(port int) string {
	host, _ := address.Split(c.Proxy.Listen)
	return net.JoinHostPort(host, strconv.Itoa(port))
}

func (c *Config) checkNodePorts(d *decoder) {
	for _, id := range slices.Sorted(maps.Keys(c.Proxy.NodePorts)) {
		port, err := c.Ports().Of(id)
		own := c.onPort(port)
		taken := slices.IndexFunc(c.Proxy.Bootstrap, func(broker string) bool { return address.Reaches(broker, own) })
		switch path := nodeKey(nodePortsKey, id); {
		case err != nil:
			d.fail(path, err.Error())
		case d.sound("admin.address") && address.Collide(own, c.AdminAddress):
			d.fail(path, fmt.Sprintf("port %d is that of admin.address; choose another", port))
		case taken >= 0:
			d.fail(path, fmt.Sprintf("port %d is that of the broker at %s; give one for kproxy to listen on", port, c.Proxy.Bootstrap[taken]))
		}
	}
}

// checkBrokerPorts returns the addresses on which kproxy will listen for the listed brokers.
func (c *Config) checkBrokerPorts(d *decoder) []string {
	var listeners []string
	for _, id := range c.nodeIDs() {
		switch port, err := c.Ports().Of(id); {
		case !d.sound(nodeKey(nodePortsKey, id)):
		case err != nil:
			d.fail(brokerKey(id), err.Error())
		case address.Collide(c.onPort(port), c.AdminAddress):
			d.fail(brokerKey(id), fmt.Sprintf("this id would need port %d, on which kproxy itself listens; change routing.first_port", port))
		default:
			listeners = append(listeners, c.onPort(port))
		}
	}
	return listeners
}

// describeNodePort names the id that loses its port, since only the operator
// knows whether the cluster has such a broker.
func (c *Config) describeNodePort(id int32) string {
	port := c.Proxy.NodePorts[id]
	text := fmt.Sprintf("%d for node %d", port, id)
	if other, displaced := c.Ports().Displaced(port); displaced {
		text += fmt.Sprintf(", which leaves none for a node %d", other)
	}
	return text
}
