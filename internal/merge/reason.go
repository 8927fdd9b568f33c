package merge

// MaxWriteBytes bounds the records of a request that is merged, uncompressed. More gain little.
const MaxWriteBytes = 16 << 10

// Reason is why a write under a merge rule shared a batch with no other. The zero value is none.
type Reason string

// The reasons, as merge_skipped_total has them.
const (
	// Idempotent and Transactional batches are known to a broker by their boundaries.
	Idempotent    Reason = "idempotent"
	Transactional Reason = "transactional"
	// NoAcks is for a connection that has used acks=0, whose writes are never answered.
	NoAcks Reason = "acks_0"
	Large  Reason = "large"
	// Irregular is anything that a broker might judge differently in a merged batch.
	Irregular Reason = "irregular"
	// MixedRules is for a request whose topics have different rules.
	MixedRules Reason = "mixed_rules"
	// OldBroker is one without format v2.
	OldBroker Reason = "old_broker"
	// Order is for a connection that would spend its time waiting, to keep merged writes
	// and other requests in order.
	Order Reason = "order"
	// Refused is for a connection that has lately cost others a refusal.
	Refused Reason = "refused"
	// Timestamps is for one whose timestamps were too far from the others' to share a batch.
	Timestamps Reason = "timestamps"
	// Busy means that memory or the group's queue is full, or that its broker is slow to answer.
	Busy Reason = "busy"
	// NoConnection means that the group could not be given one.
	NoConnection Reason = "no_connection"
	// Synchronous is for a few producers that await each reply, and are faster on their own connections.
	Synchronous Reason = "synchronous"
	// Alone means that no other write came. OwnLogin is that for a client with its own SASL login.
	Alone    Reason = "alone"
	OwnLogin Reason = "own_login"
)

// Reasons returns them all.
func Reasons() []Reason {
	return []Reason{Idempotent, Transactional, NoAcks, Large, Irregular, MixedRules, OldBroker, Order, Refused, Timestamps, Busy, NoConnection, Synchronous, Alone, OwnLogin}
}
