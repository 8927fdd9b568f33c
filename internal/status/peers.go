package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"kproxy/internal/clients"
	"kproxy/proxy"
)

const (
	maxBrokers, maxClients, maxReasons = 100, 20, 4
	// maxAddress has room for any host name and port.
	maxAddress = 260
)

type brokerRow struct {
	NodeID                    int32
	Address, Advertised, Seen string
	Unroutable                bool
}

func brokers(all []proxy.Broker, now time.Time) list[brokerRow] {
	return cut(all, maxBrokers, func(b proxy.Broker) brokerRow {
		return brokerRow{b.NodeID, visible(b.Address, maxAddress), visible(b.Advertised, maxAddress), ago(now.Sub(b.LastSeen)), b.Fault != ""}
	})
}

// unroutable has a notice for each of the first brokers that have no address.
func unroutable(all []proxy.Broker) []notice {
	const most, maxFault = 3, 400
	faulty := slices.DeleteFunc(slices.Clone(all), func(b proxy.Broker) bool { return b.Fault == "" })
	notices := cut(faulty, most, func(b proxy.Broker) notice {
		return notice{fmt.Sprintf("Broker %d has no address.", b.NodeID),
			"Clients are told that it is offline, and cannot use the partitions that it leads. Cause: " + visible(b.Fault, maxFault) + "."}
	})
	if notices.More > 0 {
		return append(notices.Rows, notice{"More brokers have no address.", fmt.Sprintf("The log names the other %d.", notices.More)})
	}
	return notices.Rows
}

// oldClients are those that would break on Kafka 4.
type oldClients struct {
	list[clientRow]
	Breaking, Seen, Forgotten int
}

type clientRow struct {
	ID, Software, Address, Seen string
	Reasons                     list[string]
}

func newOldClients(report clients.Report, now time.Time) oldClients {
	old := slices.DeleteFunc(slices.Clone(report.Clients), func(c clients.Client) bool { return !c.BreaksOnKafka4 })
	return oldClients{
		Breaking: len(old), Seen: len(report.Clients), Forgotten: report.Forgotten,
		list: cut(old, maxClients, func(c clients.Client) clientRow {
			return clientRow{
				ID: visible(c.ClientID, maxName), Software: visible(strings.TrimSpace(c.SoftwareName+" "+c.SoftwareVersion), maxName),
				Address: c.Address, Seen: ago(now.Sub(c.LastSeen)),
				Reasons: cut(c.Reasons, maxReasons, func(reason string) string { return reason }),
			}
		}),
	}
}
