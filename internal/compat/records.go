package compat

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// FitProduce turns a Produce reply into the client's version, and reports
// whether that changed it. Brokers no longer map this API's errors themselves.
func FitProduce(resp *kmsg.ProduceResponse, version int16) (changed bool) {
	changed, resp.Version = resp.Version != version, version
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			if version <= 3 && hideStorageError(&t.Partitions[i].ErrorCode) {
				changed = true
			}
		}
	}
	return changed
}

// FitFetch turns a Fetch reply into the client's version.
func FitFetch(resp *kmsg.FetchResponse, version int16) {
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			if version <= 5 {
				hideStorageError(&p.ErrorCode)
			}
			if resp.Version < FetchV2Format {
				p.LastStableOffset = p.HighWatermark // such a broker has no transactions
			}
		}
	}
	resp.Version = version
}

// hideStorageError gives a client from before KIP-112 an error that it retries.
func hideStorageError(code *int16) bool {
	if *code != kerr.KafkaStorageError.Code {
		return false
	}
	*code = kerr.NotLeaderForPartition.Code
	return true
}
