package metrics

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

var certificateExpiry = prometheus.NewDesc("tls_cert_expiry_timestamp_seconds",
	"When the certificates in use from a file expire, in Unix time.", []string{"file"}, nil)

// certificateCollector asks at each scrape, so that a file that is no longer
// used leaves no series behind to raise an alert.
type certificateCollector struct {
	read atomic.Pointer[func() map[string]time.Time]
}

func (*certificateCollector) Describe(out chan<- *prometheus.Desc) { out <- certificateExpiry }

func (c *certificateCollector) Collect(out chan<- prometheus.Metric) {
	read := c.read.Load()
	if read == nil {
		return
	}
	for file, expiry := range (*read)() {
		out <- prometheus.MustNewConstMetric(certificateExpiry, prometheus.GaugeValue, float64(expiry.Unix()), strings.ToValidUTF8(file, "?"))
	}
}

// WatchCertificates makes each scrape call read for each file's expiry.
func (m *Metrics) WatchCertificates(read func() map[string]time.Time) {
	m.certificates.read.Store(&read)
}
