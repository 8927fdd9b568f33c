package sample

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"kproxy/internal/record"
)

// headBytes reach a batch's format, which follows its offset and size.
const headBytes = 17

// readSegment returns the batches that a segment of size bytes begins with:
// those that fit in limit, and always the first. If they end before both the
// limit and the segment do, flaw says why.
func readSegment(segment io.Reader, size int64, limit int) (batches []byte, flaw string, _ error) {
	r := bufio.NewReader(segment)
	for at := int64(0); at < size; at = int64(len(batches)) {
		head, err := r.Peek(headBytes)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, "", err
		}
		n := record.DeclaredLen(head)
		switch {
		case len(head) == headBytes && allZero(head):
			return batches, fmt.Sprintf("is zero-filled at byte %d", at), nil
		case len(head) == headBytes && (!looksLikeBatch(head) || n > maxBatchBytes):
			return batches, fmt.Sprintf("holds no batch at byte %d", at), nil
		case len(head) < headBytes || n > size-at:
			return batches, fmt.Sprintf("is cut short in the batch at byte %d", at), nil
		case at > 0 && at+n > int64(limit):
			return batches, "", nil
		}
		batches = append(batches, make([]byte, n)...)
		if _, err := io.ReadFull(r, batches[at:]); err != nil {
			return nil, "", err
		}
		if _, err := record.Next(batches[at:]); err != nil {
			return batches[:at], fmt.Sprintf("holds no batch at byte %d", at), nil
		}
	}
	return batches, "", nil
}

func allZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

// looksLikeBatch judges by the first headBytes of one.
func looksLikeBatch(head []byte) bool {
	return record.DeclaredLen(head) > headBytes && head[headBytes-1] <= 2
}
