package clients

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestReportNamesWhatKafka4Removed(t *testing.T) {
	var r Registry
	current, old := Identity{"192.0.2.1", "a", "kgo", "1.22"}, Identity{Host: "192.0.2.2", ClientID: "<b>\xff"}
	r.Request(current, kmsg.Produce, 3)
	r.Request(current, 500, 0)
	r.Request(current, kmsg.Fetch, -1)
	r.Batches(current, 4, 2)
	r.Request(old, kmsg.Produce, 2)
	r.Request(old, kmsg.Produce, 0)
	r.Request(old, kmsg.Metadata, 0)
	r.Request(old, kmsg.JoinGroup, 1)
	r.Batches(old, 0, 0)
	r.Batches(old, 1, 1)

	report := r.Report()
	for i := range report.Clients {
		if seen := report.Clients[i].LastSeen; time.Since(seen) > time.Hour {
			t.Errorf("last seen at %v", seen)
		}
		report.Clients[i].LastSeen = time.Time{}
	}
	got, err := json.Marshal(report)
	want := `{"clients":[{"address":"192.0.2.2","client_id":"\u003cb\u003e\ufffd","software_name":"","software_version":"",` +
		`"apis":{"JoinGroup":[1],"Metadata":[0],"Produce":[0,2]},"codecs":["none","gzip"],"formats":["v0","v1"],"last_seen":"0001-01-01T00:00:00Z",` +
		`"breaks_on_kafka4":true,"reasons":["Produce v0 is gone from Kafka 4, which begins at v3","Produce v2 is gone from Kafka 4, which begins at v3",` +
		`"JoinGroup v1 is refused by Kafka 4.0.0, though not by later releases"]},` +
		`{"address":"192.0.2.1","client_id":"a","software_name":"kgo","software_version":"1.22","apis":{"Produce":[3]},"codecs":["zstd"],` +
		`"formats":["v2"],"last_seen":"0001-01-01T00:00:00Z","breaks_on_kafka4":false,"reasons":[]}],"forgotten":0}`
	if err != nil || string(got) != want {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
}

func TestSCRAMFromOldLibrdkafkaBreaks(t *testing.T) {
	for _, c := range []struct {
		software, version, mechanism string
		breaks                       bool
	}{
		{"librdkafka", "2.6.0", "SCRAM-SHA-256", true},
		{"librdkafka", "v1.8.2-dirty", "SCRAM-SHA-512", true},
		{"confluent-kafka-python", "2.3.0-rdkafka-2.3.0", "SCRAM-SHA-256", true},
		{"librdkafka", "2.6.1", "SCRAM-SHA-256", false},
		{"librdkafka", "2.10.0", "SCRAM-SHA-256", false},
		{"librdkafka", "2.0.2", "PLAIN", false},
		{"apache-kafka-java", "2.4.0", "SCRAM-SHA-256", false},
	} {
		var r Registry
		r.Login(Identity{Software: c.software, SoftwareVersion: c.version}, c.mechanism)
		if got := r.Report().Clients[0].BreaksOnKafka4; got != c.breaks {
			t.Errorf("%+v: breaks is %v", c, got)
		}
	}
}

func TestAFloodOfIDsIsBoundedAndHidesNoOldClient(t *testing.T) {
	var r Registry
	steady := Identity{ClientID: "steady"}
	r.Request(Identity{ClientID: "old"}, kmsg.Fetch, 0)
	for i := range 5 * maxClients {
		r.Request(Identity{ClientID: "x" + strconv.Itoa(i) + strings.Repeat("y", 1000)}, kmsg.Fetch, 12)
		r.Request(steady, kmsg.Fetch, 12)
	}
	report := r.Report()
	if c := report.Clients; len(c) != maxClients+1 || report.Forgotten != 4*maxClients+1 ||
		c[0].ClientID != "old" || c[1].ClientID != "steady" || len(c[2].ClientID) != maxText {
		t.Errorf("%d clients and %d forgotten, beginning with %+v", len(c), report.Forgotten, c[:3])
	}
}
