package config

import (
	"fmt"
	"net/netip"
	"regexp"
	"unicode/utf8"

	"gopkg.in/yaml.v3"
)

// The length is apart, since counting in the pattern would cost every process 2 MB.
var zoneName = regexp.MustCompile(`^[\pL\pN][\pL\pN _.:/-]*$`)

const longestZoneName = 63

func zoneMap(dst *map[string][]netip.Prefix) field {
	return bind(dst, func(d *decoder, path string, n *yaml.Node) {
		if isNull(n) || n.Kind != yaml.ScalarNode && len(n.Content) == 0 {
			d.unset(path)
			return
		}
		if n.Kind != yaml.MappingNode {
			d.fail(path, "expected names with their networks, as in {eu-west-1a: [10.0.0.0/20]}")
			return
		}
		*dst = map[string][]netip.Prefix{}
		owners := map[netip.Prefix]string{}
		for _, e := range d.entries(n) {
			name, zonePath := e.name.Value, join(path, e.name.Value)
			if _, err := parseNetwork(name); err == nil || !zoneName.MatchString(name) || utf8.RuneCountInString(name) > longestZoneName {
				d.failAt(e.name.Line, path, fmt.Sprintf("%.80q is not a zone's name; write it as {eu-west-1a: [10.0.0.0/20]}", name))
				continue
			}
			d.lines[zonePath] = e.name.Line
			networks := parseList(d, zonePath, unalias(e.value), parseNetwork, splitCommas)
			for _, network := range networks {
				if owner, taken := owners[network]; taken && owner != name {
					d.fail(zonePath, fmt.Sprintf("%v is already in zone %s", network, owner))
				}
				owners[network] = name
			}
			(*dst)[name] = networks
		}
	})
}

// parseNetwork also takes one address, and one inside the network as ip(8) shows it.
func parseNetwork(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil || prefix.Addr().Is4In6() {
		return prefix, fmt.Errorf("%q is not a network such as 10.0.0.0/20 or fd00::/64", text)
	}
	return prefix.Masked(), nil
}
