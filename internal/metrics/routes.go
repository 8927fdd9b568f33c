package metrics

import (
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

var brokerUnroutable = prometheus.NewDesc("broker_unroutable",
	"1 while a broker cannot be given an address, and clients are told that it is offline.", []string{"node"}, nil)

// routeCollector asks at each scrape, so that a broker that has left raises no alert.
type routeCollector struct {
	read atomic.Pointer[func() map[int32]bool]
}

func (*routeCollector) Describe(out chan<- *prometheus.Desc) { out <- brokerUnroutable }

func (c *routeCollector) Collect(out chan<- prometheus.Metric) {
	read := c.read.Load()
	if read == nil {
		return
	}
	for node, unroutable := range (*read)() {
		out <- prometheus.MustNewConstMetric(brokerUnroutable, prometheus.GaugeValue, flag(unroutable), strconv.Itoa(int(node)))
	}
}

// WatchRoutes makes each scrape call read for whether each broker is unroutable.
func (m *Metrics) WatchRoutes(read func() map[int32]bool) { m.routes.read.Store(&read) }
