package compat

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// FitProduce turns a Produce reply into the client's version.
func FitProduce(resp *kmsg.ProduceResponse, version int16) {
	resp.Version = version
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			hideStorageError(&t.Partitions[i].ErrorCode, version <= 3)
		}
	}
}

// FitFetch turns a Fetch reply into the client's version.
func FitFetch(resp *kmsg.FetchResponse, version int16) {
	resp.Version = version
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			hideStorageError(&t.Partitions[i].ErrorCode, version <= 5)
		}
	}
}

// hideStorageError gives a client from before KIP-112 an error that it retries.
func hideStorageError(code *int16, old bool) {
	if old && *code == kerr.KafkaStorageError.Code {
		*code = kerr.NotLeaderForPartition.Code
	}
}
