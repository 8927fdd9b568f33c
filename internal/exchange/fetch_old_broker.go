package exchange

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/record"
)

// Below Fetch v3 an old broker has no limit on the whole reply, and cuts each
// partition off at its own limit even inside the first message. So kproxy shares
// half of a frame among the partitions, and keeps the rest for those whose first
// message turns out to be larger.

// shareHardLimits sets the limit of each partition, if the broker is that old.
func (fx *fetchExchange) shareHardLimits(parts []requestedPartition) {
	if fx.x.version >= compat.FetchMaxBytes || fx.x.versions.Serves(kmsg.Fetch, compat.FetchV2Format) || len(parts) == 0 {
		return
	}
	const enoughForASize = 64
	fx.x.client.consumer.turn++
	fx.spareBytes = fx.x.shared.maxRecordBytes() / 2
	share := int32(min(fx.spareBytes, fx.size.ask) / len(parts))
	for i := range parts {
		parts[i].hardLimit = max(min(parts[i].PartitionMaxBytes, share), enoughForASize)
	}
}

// cutByProxy reports whether a partition's first message came cut only because
// of its share. A client that knows hard limits must see the cuts of its own.
func (fx *fetchExchange) cutByProxy(a *requestedPartition, records []byte) bool {
	size := record.DeclaredLen(records)
	return a != nil && a.hardLimit > 0 && size > int64(a.hardLimit) && (fx.req.Version >= compat.FetchMaxBytes || size <= int64(a.PartitionMaxBytes))
}

// raiseHardLimits makes room for such messages, and reports whether it did. The
// partitions take turns, since there may not be room for all.
func (fx *fetchExchange) raiseHardLimits(fetched []fetchedPartition, parts requestedSet) (raised bool) {
	if fx.spareBytes == 0 {
		return false
	}
	for _, s := range rotated(fetched, fx.x.client.consumer.turn) {
		a, size := parts.of(&s), record.DeclaredLen(*s.records)
		if fx.cutByProxy(a, *s.records) && size <= int64(fx.spareBytes) {
			a.hardLimit, raised = int32(size), true
			fx.spareBytes -= int(size)
		}
	}
	return raised
}
