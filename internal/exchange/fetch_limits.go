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
func (f *fetching) shareHardLimits(parts []asked) {
	if f.version >= compat.FetchMaxBytes || f.versions.Serves(kmsg.Fetch, compat.FetchV2Format) || len(parts) == 0 {
		return
	}
	const enoughForASize = 64
	f.spareBytes = f.maxRecordBytes() / 2
	share := int32(min(f.spareBytes, int(f.req.MaxBytes)) / len(parts))
	for i := range parts {
		parts[i].hardLimit = max(min(parts[i].PartitionMaxBytes, share), enoughForASize)
	}
}

// raiseHardLimits makes room for each first message that came cut, and reports
// whether there was one. A client that knows hard limits keeps its own.
func (f *fetching) raiseHardLimits(slots []slot, byKey map[topicPartition]*asked) (raised bool) {
	for _, s := range slots {
		a, size := byKey[topicPartition{s.name, s.partition}], record.DeclaredLen(*s.records)
		if a == nil || a.hardLimit == 0 || size <= int64(a.hardLimit) || size > int64(f.spareBytes) {
			continue
		}
		if f.req.Version >= compat.FetchMaxBytes || size <= int64(a.PartitionMaxBytes) {
			a.hardLimit, raised = int32(size), true
			f.spareBytes -= int(size)
		}
	}
	return raised
}
