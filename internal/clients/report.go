package clients

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/compat"
	"kproxy/internal/usage"
)

// Report lists the clients, those that would break first.
type Report struct {
	Clients []Client `json:"clients"`
	// Forgotten counts the clients dropped to keep the list bounded.
	Forgotten int `json:"forgotten"`
	// Usage is not the Registry's to fill.
	Usage usage.Report `json:"usage,omitzero"`
}

// Client is what one client has used since kproxy started.
type Client struct {
	// Address has no port: each connection has another.
	Address         string `json:"address"`
	ClientID        string `json:"client_id"`
	SoftwareName    string `json:"software_name"`
	SoftwareVersion string `json:"software_version"`
	// APIs has the versions used, by API name.
	APIs map[string][]int16 `json:"apis"`
	// Codecs and Formats are of the batches that it sent or was given.
	Codecs   []string  `json:"codecs"`
	Formats  []string  `json:"formats"`
	LastSeen time.Time `json:"last_seen"`
	// BreaksOnKafka4 means without kproxy, and Reasons says why.
	BreaksOnKafka4 bool     `json:"breaks_on_kafka4"`
	Reasons        []string `json:"reasons"`
}

// Report returns a copy of what is known.
func (r *Registry) Report() Report {
	r.mu.Lock()
	entries := make([]entry, 0, len(r.entries))
	for _, e := range r.entries {
		entries = append(entries, *e)
	}
	report := Report{Clients: make([]Client, len(entries)), Forgotten: r.forgotten}
	r.mu.Unlock()

	for i := range entries {
		report.Clients[i] = entries[i].describe()
	}
	slices.SortFunc(report.Clients, func(a, b Client) int {
		return cmp.Or(cmp.Compare(min(len(b.Reasons), 1), min(len(a.Reasons), 1)),
			cmp.Compare(a.ClientID, b.ClientID), cmp.Compare(a.Address, b.Address),
			cmp.Compare(a.SoftwareName, b.SoftwareName), cmp.Compare(a.SoftwareVersion, b.SoftwareVersion))
	})
	return report
}

func (e *entry) describe() Client {
	c := Client{
		Address: e.Host, ClientID: e.ClientID, SoftwareName: e.Software, SoftwareVersion: e.SoftwareVersion,
		APIs: map[string][]int16{}, Codecs: []string{}, Formats: []string{}, Reasons: []string{},
		LastSeen: e.lastSeen.UTC().Truncate(time.Second),
	}
	for k, mask := range e.versions {
		key := kmsg.Key(k)
		for version := int16(0); mask != 0; version, mask = version+1, mask>>1 {
			if mask&1 == 0 {
				continue
			}
			c.APIs[key.Name()] = append(c.APIs[key.Name()], version)
			if removed(key, version) {
				c.Reasons = append(c.Reasons, removal(key, version))
			}
		}
	}
	for _, each := range codec.All() {
		if e.codecs&(1<<each) != 0 {
			c.Codecs = append(c.Codecs, each.String())
		}
	}
	for magic, name := range []string{"v0", "v1", "v2"} {
		if e.formats&(1<<magic) != 0 {
			c.Formats = append(c.Formats, name)
		}
	}
	if e.repeatsNonce() {
		c.Reasons = append(c.Reasons, "Kafka 4 refuses SCRAM logins from librdkafka before 2.6.1, through kproxy too")
	}
	c.BreaksOnKafka4 = len(c.Reasons) > 0
	return c
}

func removed(key kmsg.Key, version int16) bool { return version < compat.FirstOnKafka4(key) }

func removal(key kmsg.Key, version int16) string {
	if key == kmsg.JoinGroup { // KAFKA-19444 brought these back
		return fmt.Sprintf("JoinGroup v%d is refused by Kafka 4.0.0, though not by later releases", version)
	}
	return fmt.Sprintf("%s v%d is gone from Kafka 4, which begins at v%d", key.Name(), version, compat.FirstOnKafka4(key))
}

// repeatsNonce reports whether this is a SCRAM login by a librdkafka that has
// the bug. Its bindings end their version with the library's, as in
// "2.3.0-rdkafka-2.3.0".
func (e *entry) repeatsNonce() bool {
	_, version, bound := strings.Cut(e.SoftwareVersion, "rdkafka-")
	if !bound && e.Software == "librdkafka" {
		version = e.SoftwareVersion
	}
	var parts [3]int
	_, err := fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d.%d", &parts[0], &parts[1], &parts[2])
	return e.scram && err == nil && slices.Compare(parts[:], []int{2, 6, 1}) < 0
}
