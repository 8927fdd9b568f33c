// Package metrics makes the Prometheus series of a proxy.Proxy. The series are
// what is promised; how they are recorded is not exported.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"kproxy/internal/metrics"
)

// Metrics is one proxy's series, for proxy.Options. Only New makes a usable one.
type Metrics metrics.Metrics

// Options configure Metrics: MaxTopics and MaxClients with a label value of their own,
// Zones of clients by network, and the Version in kproxy_build_info.
type Options = metrics.Options

// New registers the series with reg, unless that is nil. It keeps a copy of o.
func New(reg prometheus.Registerer, o Options) *Metrics { return (*Metrics)(metrics.New(reg, o)) }
