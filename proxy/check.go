package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"kproxy/internal/address"
	"kproxy/internal/metrics"
	"kproxy/internal/rules"
	"kproxy/internal/valid"
)

// check gives the options the checks that the YAML file gets. A zero stands for
// a key that is left out.
func (o *Options) check() error {
	switch mode := o.Routing.Mode; {
	case !mode.routesNodes() && mode != Sidecar && mode != Direct:
		return fmt.Errorf("unknown routing mode %q", mode)
	case len(o.Bootstrap) == 0:
		return errors.New("no bootstrap broker is given")
	case !mode.routesNodes() && len(o.Bootstrap) > 1:
		return fmt.Errorf("routing mode %s takes one broker, not %d", mode, len(o.Bootstrap))
	case mode == SNI && (o.Security.Listen == nil || strings.Count(o.Routing.HostTemplate, address.IDMark) != 1):
		return fmt.Errorf("routing mode sni needs TLS on the listener, and a host template with one %s", address.IDMark)
	}
	host, _, err := net.SplitHostPort(o.Listen)
	if err != nil {
		return fmt.Errorf("listen address: %w", err)
	}
	if o.Routing.Mode == Ports && o.Routing.AdvertisedHost == "" && address.IsWildcard(host) {
		return fmt.Errorf("listening on %s needs an advertised host", o.Listen)
	}
	return errors.Join(o.checkUpstream(), o.checkRouting(), o.Limits.check(), checkRules(o.Rules, (*metrics.Metrics)(o.Metrics)), o.checkBalancers())
}

func (o *Options) checkUpstream() error {
	var errs []error
	for i, broker := range o.Bootstrap {
		errs = append(errs, checkText(fmt.Sprintf("Bootstrap[%d]", i), inDigits(broker), address.ParseBroker))
	}
	for _, node := range slices.Sorted(maps.Keys(o.Brokers)) {
		field := fmt.Sprintf("Brokers[%d]", node)
		errs = append(errs, checkNumber(field, node, valid.NodeID), checkText(field, inDigits(o.Brokers[node]), address.ParseBroker))
	}
	if err := valid.ClusterID(o.ClusterID); err != nil {
		errs = append(errs, fmt.Errorf("ClusterID: %q %w", o.ClusterID, err))
	}
	return errors.Join(errs...)
}

// inDigits spells out what only Go's dialer knows: a port's name, and no host for this one.
func inDigits(broker string) string {
	host, service, err := net.SplitHostPort(broker)
	if err != nil {
		return broker
	}
	port, err := net.DefaultResolver.LookupPort(context.Background(), "tcp", service)
	if err != nil {
		return broker
	}
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), strconv.Itoa(port))
}

func (o *Options) checkRouting() error {
	r := o.Routing
	errs := []error{
		checkNumber("Routing.AdvertisedPort", r.AdvertisedPort, valid.Port),
		checkNumber("Routing.FirstPort", r.FirstPort, valid.Port),
		checkNumber("Routing.FirstNodeID", r.FirstNodeID, valid.NodeID),
	}
	switch {
	case r.Mode == SNI:
		errs = append(errs, checkText("Routing.HostTemplate", strings.TrimSuffix(r.HostTemplate, "."), address.ParseHostTemplate))
	case r.Mode == Ports && r.AdvertisedHost != "":
		errs = append(errs, checkText("Routing.AdvertisedHost", r.AdvertisedHost, address.ParseAdvertisedHost))
	}
	for _, node := range slices.Sorted(maps.Keys(o.NodePorts)) {
		field := fmt.Sprintf("NodePorts[%d]", node)
		errs = append(errs, checkNumber(field, node, valid.NodeID))
		if err := valid.Port(float64(o.NodePorts[node])); err != nil {
			errs = append(errs, fmt.Errorf("%s: %d %w", field, o.NodePorts[node], err))
		} else if _, err := o.ports().Of(node); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", field, err))
		}
	}
	if _, port := address.Split(o.Listen); r.Mode == Ports && port == address.MaxPort && r.FirstPort == 0 {
		errs = append(errs, fmt.Errorf("listening on %s leaves no ports above it for the brokers", o.Listen))
	}
	return errors.Join(errs...)
}

func (l Limits) check() error {
	return errors.Join(
		checkNumber("Limits.Memory", l.Memory, valid.Limit),
		checkNumber("Limits.MaxFrameBytes", l.MaxFrameBytes, valid.Limit),
		checkNumber("Limits.MaxBatchBytes", l.MaxBatchBytes, valid.Limit),
		checkNumber("Limits.MaxDecompressedBytes", l.MaxDecompressedBytes, valid.Limit),
		checkNumber("Limits.MaxConnections", l.MaxConnections, valid.Limit),
		checkNumber("Limits.StallTimeout", l.StallTimeout, valid.Limit),
		checkNumber("Limits.CodecCores", l.CodecCores, valid.Cores),
	)
}

func (o *Options) checkBalancers() error {
	if i := slices.IndexFunc(o.ProxyProtocolFrom, func(p netip.Prefix) bool { return !p.IsValid() || p.Addr().Is4In6() }); i >= 0 {
		return fmt.Errorf("ProxyProtocolFrom[%d]: %v is not a network such as 10.0.0.0/8", i, o.ProxyProtocolFrom[i])
	}
	return nil
}

// checkRules takes the zones from m, which may be nil.
func checkRules(list []Rule, m *metrics.Metrics) error {
	var errs []error
	var zones map[string][]netip.Prefix
	if m != nil {
		zones = m.Zones()
	}
	for i, rule := range list {
		faults := rules.Check(rule)
		if err := rules.CheckZones(rule, metrics.ZoneNames(zones)); err != nil {
			faults = append(faults, rules.Fault{Keys: []string{"zones"}, Message: err.Error()})
		}
		for _, fault := range faults {
			place := fmt.Sprintf("Rules[%d]", i)
			if len(fault.Keys) > 0 {
				place += ": " + fault.Keys[0]
			}
			errs = append(errs, fmt.Errorf("%s: %s", place, fault.Message))
		}
	}
	return errors.Join(errs...)
}

func checkNumber[T int | int32 | ~int64 | float64](field string, n T, check func(float64) error) error {
	if err := check(float64(n)); err != nil && n != 0 {
		return fmt.Errorf("%s: %v %w", field, n, err)
	}
	return nil
}

func checkText(field, text string, parse func(string) (string, error)) error {
	if _, err := parse(text); err != nil {
		return fmt.Errorf("%s: %w", field, err)
	}
	return nil
}
