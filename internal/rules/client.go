package rules

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
)

// Client is what a rule can know of one.
type Client struct {
	ID   string
	Host netip.Addr
	Zone string
}

// rank places a client between 0 and 100, and a rule's Percent takes those below it.
// It must never change: instances of different releases are to choose the same clients.
func (c Client) rank() float64 {
	sum := sha256.Sum256([]byte(c.ID + "\x00" + c.Host.Unmap().WithZone("").String()))
	return 100 * float64(binary.BigEndian.Uint32(sum[:])) / (1 << 32)
}

// A mismatch is the first of a rule's conditions on clients that one does not meet.
type mismatch int

const (
	matches mismatch = iota
	otherID
	otherZone
	outsideShare
)

func (c Client) against(r *Rule) mismatch {
	switch {
	case !matchAny(r.ClientIDs, c.ID):
		return otherID
	case len(r.Zones) > 0 && !slices.Contains(r.Zones, c.Zone):
		return otherZone
	case r.Percent != nil && c.rank() >= *r.Percent:
		return outsideShare
	default:
		return matches
	}
}

// WhyNot says why a rule does not match a client and a topic, or returns "" if it does.
func WhyNot(r Rule, c Client, topic string) string {
	if !matchAny(r.Topics, topic) {
		return fmt.Sprintf("the topic is not in %q", r.Topics)
	}
	switch c.against(&r) {
	case otherID:
		return fmt.Sprintf("the client id is not in %q", r.ClientIDs)
	case otherZone:
		return fmt.Sprintf("the client's zone, %s, is not in %q", c.Zone, r.Zones)
	case outsideShare:
		return fmt.Sprintf("percent is %v, and this client needs over %.2f", *r.Percent, c.rank())
	default:
		return ""
	}
}
