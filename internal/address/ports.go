package address

import (
	"fmt"
	"maps"
	"slices"
)

// Ports says which of kproxy's ports is which broker's. That follows from the
// configuration and the node id alone, never from who came first, so that all
// instances and restarts agree.
type Ports struct {
	// Listen is where clients bootstrap, or 0 for a free port.
	Listen int
	// First is the port of FirstNode, and further ids count on from it. If it is 0,
	// they begin after Listen, or if that is 0 too, each gets a free port.
	First     int
	FirstNode int32
	// Given are ports by node id. They go before those that are counted.
	Given map[int32]int
}

func (p Ports) first() int {
	if p.First == 0 && p.Listen != 0 {
		return p.Listen + 1
	}
	return p.First
}

// Of returns a broker's port, or 0 if any free one will do.
func (p Ports) Of(node int32) (int, error) {
	if port, ok := p.Given[node]; ok {
		return port, p.checkGiven(node, port)
	}
	if p.first() == 0 {
		return 0, nil
	}
	const mend = "give it one in routing.node_ports"
	port := int64(p.first()) + int64(node) - int64(p.FirstNode)
	switch {
	case node < p.FirstNode:
		return 0, fmt.Errorf("this id is below routing.first_node_id, %d, so it has no port; %s", p.FirstNode, mend)
	case port > MaxPort:
		return 0, fmt.Errorf("this id would need port %d; %s, or set routing.first_node_id to the lowest id", port, mend)
	case int(port) == p.Listen:
		return 0, fmt.Errorf("this id would need port %d, on which kproxy itself listens; change routing.first_port", port)
	}
	if owner, taken := p.owner(int(port)); taken {
		return 0, fmt.Errorf("this id would need port %d, which routing.node_ports gives to node %d; choose another there", port, owner)
	}
	return int(port), nil
}

func (p Ports) checkGiven(node int32, port int) error {
	if port == p.Listen {
		return fmt.Errorf("kproxy itself listens on port %d; choose another", port)
	}
	if owner, _ := p.owner(port); owner != node {
		return fmt.Errorf("port %d is also that of node %d; each needs its own", port, owner)
	}
	return nil
}

// owner returns the lowest id that is given a port.
func (p Ports) owner(port int) (int32, bool) {
	for _, node := range slices.Sorted(maps.Keys(p.Given)) {
		if p.Given[node] == port {
			return node, true
		}
	}
	return 0, false
}

// Displaced returns the id that a given port leaves without one, if there is such.
func (p Ports) Displaced(port int) (int32, bool) {
	node := p.FirstNode + int32(port-p.first())
	_, given := p.Given[node]
	return node, p.first() != 0 && port >= p.first() && node >= p.FirstNode && !given
}
