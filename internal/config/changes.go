package config

import (
	"reflect"
	"slices"

	"kproxy/internal/credentials"
)

// Reloaded returns the configuration that is in force once next has been loaded
// over the running c, and the keys in which next still differs from that.
func (c *Config) Reloaded(next *Config) (inForce *Config, needRestart []string) {
	inForce = new(*c)
	have, want := inForce.keys(), next.keys()
	differs := func(i int) bool { return !reflect.DeepEqual(have[i].value.Interface(), want[i].value.Interface()) }

	// The security keys were checked against each other and against the addresses,
	// so they change as one, and not for a listener or a cluster that has yet to move.
	holdSecurity := !credentials.SameAccess(c.Proxy.Security, next.Proxy.Security) ||
		c.Proxy.Listen != next.Proxy.Listen || !slices.Equal(c.Proxy.Bootstrap, next.Proxy.Bootstrap)
	for i, k := range have {
		switch {
		case !differs(i):
		case k.applies == atStart || holdSecurity && isSecurity(k.path):
			needRestart = append(needRestart, k.path)
		default:
			k.value.Set(want[i].value)
		}
	}
	inForce.Proxy.Security = inForce.security.options()
	inForce.Source, inForce.Warnings = next.Source, next.Warnings
	return inForce, needRestart
}

func isSecurity(path string) bool {
	section, _ := split(path)
	return path == sharedKey || slices.Contains([]string{upstreamTLS, listenTLS, upstreamSASL}, section)
}
