package wire

import (
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// These functions walk the frames that are too large or too frequent to decode.
// Each takes a Reader at the start of a frame, and leaves its faults there.

// Versions at which the layouts changed.
const (
	produceTransactional, produceFlexible = 3, 9
	fetchRack, fetchFlexible              = 11, 12
	fetchReplicaState                     = 15
	metadataFlexible                      = 9
	topicIDs                              = 13 // of Produce and Fetch
)

// Visitor is shown a frame's topics and records. Any function may be nil.
type Visitor struct {
	// Topic gets the name or, from v13, the id. It is valid until the function returns.
	Topic func(topic []byte)
	// Partition is for Produce requests, and comes before the partition's Records.
	Partition func(index int32)
	// Records must read exactly n bytes, which are of the latest topic.
	Records func(r *Reader, n int)
	// Error is for the partitions of a Fetch reply that have one.
	Error func(code int16)
}

func (r *Reader) topic(version int16, v Visitor) {
	n := len(kmsg.FetchRequestTopic{}.TopicID)
	if version < topicIDs {
		n = r.stringLen()
	}
	if topic := r.Span(n); r.err == nil && v.Topic != nil {
		v.Topic(topic)
	}
}

func (r *Reader) records(v Visitor) {
	if n := r.count(); n > 0 && n <= r.Len() && v.Records != nil {
		v.Records(r, n)
	} else {
		r.Skip(n, nil)
	}
}

// ProduceOutline is what WalkProduce has found, as far as it came.
type ProduceOutline struct {
	// HasAcks is true once Acks is known, HasTopics once every topic was visited,
	// and HasPartitions once every partition was.
	HasAcks, HasTopics, HasPartitions bool
	Acks                              int16
	TimeoutMillis                     int32
	// Transactional is true if it has a transactional id.
	Transactional bool
	// Entries counts topics, partitions and tagged fields. Decoding costs memory by
	// the entry, and a frame large enough for records could hold millions.
	Entries int
}

// WalkProduce goes through a Produce request.
func WalkProduce(r *Reader, version int16, v Visitor) (o ProduceOutline) {
	o.Acks, o.Transactional = r.acks(version)
	o.HasAcks = r.err == nil
	o.TimeoutMillis = r.Int32()
	for left := range r.each {
		r.topic(version, v)
		o.HasTopics = left == 0 && r.err == nil
		for left := range r.each {
			if index := r.Int32(); r.err == nil && v.Partition != nil {
				v.Partition(index)
			}
			o.HasPartitions = o.HasTopics && left == 0 && r.err == nil
			r.records(v)
			r.endStruct()
		}
		r.endStruct()
	}
	r.endStruct()
	o.HasTopics, o.HasPartitions, o.Entries = o.HasTopics || r.err == nil, o.HasPartitions || r.err == nil, r.entries
	return o
}

// IsOneWay reports whether start is that of a Produce request with acks=0.
func IsOneWay(start []byte) bool {
	if len(start) < requestFixedLen || kmsg.Key(be.Uint16(start[SizeLen:])) != kmsg.Produce {
		return false
	}
	r := NewReader(start, len(start), nil)
	acks, _ := r.acks(int16(be.Uint16(start[SizeLen+2:])))
	return acks == 0 && r.err == nil
}

// acks reads a Produce request up to that field.
func (r *Reader) acks(version int16) (acks int16, transactional bool) {
	if r.skipRequestHeader(version >= produceFlexible); version >= produceTransactional {
		n := r.stringLen()
		r.Skip(n, nil)
		transactional = n > 0
	}
	return r.Int16(), transactional
}

// WalkProduceReply goes through a reply from v5 on. It is plain if it has no error, and surely
// names no broker, which only the tagged fields at its very end can.
func WalkProduceReply(r *Reader, version int16) (throttle time.Duration, plain bool) {
	const recordErrors = 8
	failed := false
	r.skipReplyHeader(version >= produceFlexible)
	for range r.each {
		r.topic(version, Visitor{})
		for range r.each {
			r.Int32() // its number
			failed = r.Int16() != 0 || failed
			r.Skip(3*8, nil) // three offsets or times
			if version >= recordErrors {
				for range r.each {
					r.Int32()
					r.Skip(r.stringLen(), nil)
					r.endStruct()
				}
				r.Skip(r.stringLen(), nil) // the error message
			}
			r.endStruct()
		}
		r.endStruct()
	}
	throttle = millis(r.Int32())
	return throttle, r.endStruct() == 0 && r.err == nil && r.Len() == 0 && !failed
}

func millis(n int32) time.Duration { return time.Duration(max(n, 0)) * time.Millisecond }

// FetchOutline is what WalkFetch has found.
type FetchOutline struct {
	// ReplicaID is -1 for most consumers. From v15 it comes last.
	ReplicaID   int32
	MaxWait     time.Duration
	Incremental bool
}

// WalkFetch goes through a Fetch request from v10 on.
func WalkFetch(r *Reader, version int16, v Visitor) (o FetchOutline) {
	r.skipRequestHeader(version >= fetchFlexible)
	if o.ReplicaID = -1; version < fetchReplicaState {
		o.ReplicaID = r.Int32()
	}
	o.MaxWait = millis(r.Int32())
	r.Skip(4+4+1+4, nil) // two sizes, the isolation level and the session
	o.Incremental = r.Int32() > 0
	for range r.each {
		r.topic(version, v)
		for range r.each {
			if r.Skip(4+4+8+8+4, nil); r.Flexible {
				r.Int32() // it also has the last epoch that was fetched
			}
			r.endStruct()
		}
		r.endStruct()
	}
	for range r.each { // the forgotten ones
		r.topic(version, Visitor{})
		r.Skip(4*r.count(), nil)
		r.endStruct()
	}
	if version >= fetchRack {
		r.Skip(r.stringLen(), nil)
	}
	for range r.eachTag {
		tag, size := r.uvarint(), r.uvarint()
		if id := r.Peek(min(size, 4)); tag == 1 && len(id) == 4 && version >= fetchReplicaState {
			o.ReplicaID = int32(be.Uint32(id))
		}
		r.Skip(size, nil)
	}
	return o
}

// FetchReplyEdits are what WalkFetchReply may change as a reply passes.
type FetchReplyEdits struct {
	// DropReplica is asked about each follower that a leader advises to read from.
	DropReplica func(node int32) bool
	// DropEndpoints blanks the leaders' addresses, whose length is fixed once the
	// size has been sent. Kafka too leaves out that of a leader that it does not know.
	DropEndpoints bool
}

// WalkFetchReply goes through a reply from v10 on, and reports whether it had addresses.
func WalkFetchReply(r *Reader, version int16, v Visitor, edits FetchReplyEdits) (throttle time.Duration, hasEndpoints bool) {
	r.skipReplyHeader(version >= fetchFlexible)
	throttle = millis(r.Int32())
	r.Skip(2+4, nil) // the error code and the session
	for range r.each {
		r.topic(version, v)
		for range r.each {
			r.Int32() // its number
			if code := r.Int16(); code != 0 && v.Error != nil {
				v.Error(code)
			}
			r.Skip(3*8, nil)   // three offsets
			for range r.each { // aborted transactions
				r.Skip(2*8, nil)
				r.endStruct()
			}
			if version >= fetchRack {
				if node := r.Span(4); node != nil && node[0] < 0x80 && edits.DropReplica(int32(be.Uint32(node))) {
					copy(node, "\xff\xff\xff\xff")
				}
			}
			r.records(v)
			r.endStruct()
		}
		r.endStruct()
	}
	const endpoints, unknown = 0, 0x7f
	for range r.eachTag {
		var blank func([]byte)
		if tag := r.Peek(1); tag != nil && tag[0] == endpoints {
			if hasEndpoints = true; edits.DropEndpoints {
				tag[0], blank = unknown, func(run []byte) { clear(run) }
			}
		}
		r.uvarint()
		r.Skip(r.uvarint(), blank)
	}
	return throttle, hasEndpoints
}

// EditMetadataHead gives each broker at the head of a Metadata reply of size bytes
// the address that edit returns. The result takes the place of the first n bytes.
// It is nil if head does not hold all the brokers.
func EditMetadataHead(head []byte, size int, version int16, edit func(node int32, host string, port int32) (string, int32)) (edited []byte, n int) {
	const withRack, withThrottle = 1, 3
	r := NewReader(head, size, nil)
	if r.skipReplyHeader(version >= metadataFlexible); version >= withThrottle {
		r.Int32()
	}
	for range r.each {
		node := r.Int32()
		hostAt := size - r.Len()
		host, port := string(r.Span(r.stringLen())), r.Int32()
		if r.err != nil {
			break
		}
		edited = append(edited, head[n:hostAt]...)
		if host, port = edit(node, host, port); r.Flexible {
			edited = kbin.AppendCompactString(edited, host)
		} else {
			edited = kbin.AppendString(edited, host)
		}
		if edited, n = kbin.AppendInt32(edited, port), size-r.Len(); version >= withRack {
			r.Skip(r.stringLen(), nil)
		}
		r.endStruct()
	}
	if r.err != nil || n == 0 {
		return nil, 0
	}
	be.PutUint32(edited, uint32(size-n+len(edited)-SizeLen))
	return edited, n
}
