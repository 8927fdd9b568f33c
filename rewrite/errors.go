package rewrite

import (
	"errors"
	"fmt"

	"kproxy/codec"
	"kproxy/internal/record"
)

// Reason is why a batch could not be rewritten.
type Reason uint8

// The reasons. The zero value is none.
const (
	// Damaged bytes do not match their checksum.
	Damaged Reason = iota + 1
	// Oversized means that a size limit stood in the way.
	Oversized
	// Malformed bytes pass their checksum, if they have one, but are no valid batch.
	Malformed
	// Unrepresentable batches hold what the other format cannot.
	Unrepresentable
	// Unsupported targets are ones that the peer cannot take.
	Unsupported
	// Irregular records, such as misnumbered ones, are for the broker to judge as they came.
	Irregular
	// Incompatible is an encoding that some consumer in wide use misreads.
	Incompatible

	reasonLimit
)

var reasonNames = [reasonLimit]string{"none", "crc", "size", "malformed", "format", "peer", "irregular", "compatibility"}

// Reasons returns every reason.
func Reasons() []Reason {
	return []Reason{Damaged, Oversized, Malformed, Unrepresentable, Unsupported, Irregular, Incompatible}
}

// String returns one word, fit for a metric's label.
func (r Reason) String() string {
	if r >= reasonLimit {
		r = 0
	}
	return reasonNames[r]
}

// Error is a required rewrite that could not be done.
type Error struct {
	Reason Reason
	// Offset is the one in the batch's header, or -1 if it has none.
	Offset int64
	Cause  error
}

func (e *Error) Error() string { return fmt.Sprintf("batch at offset %d: %v", e.Offset, e.Cause) }

func (e *Error) Unwrap() error { return e.Cause }

var (
	errUnrepresentable = errors.New("the format cannot hold it")
	errOversized       = errors.New("over the size limit")
)

func newError(offset int64, cause error) *Error {
	reason := Malformed
	switch {
	case errors.Is(cause, record.ErrCRC):
		reason = Damaged
	case errors.Is(cause, codec.ErrTooLarge), errors.Is(cause, errOversized):
		reason = Oversized
	case errors.Is(cause, errUnrepresentable):
		reason = Unrepresentable
	case errors.Is(cause, record.ErrIrregular):
		reason = Irregular
	case errors.Is(cause, record.ErrEndsInHole):
		reason = Incompatible
	}
	return &Error{Reason: reason, Offset: offset, Cause: cause}
}
