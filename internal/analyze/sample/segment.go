package sample

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"kproxy/internal/record"
)

const (
	// headBytes reach a batch's format, which follows its offset and size.
	headBytes = 17
	// tailBytes hold a segment's last batch, under a broker's default size limit.
	tailBytes = 1<<20 + 64
)

// readSegment returns the batches that a segment of size bytes begins with:
// those that fit in limit, and always the first. If the segment is flawed among
// them or at its end, flaw says how.
func readSegment(segment io.ReaderAt, size int64, limit int) (batches []byte, flaw string, _ error) {
	r := bufio.NewReader(io.NewSectionReader(segment, 0, size))
	for at := int64(0); at < size; at = int64(len(batches)) {
		n, flaw, err := peekBatch(r, at, size)
		if flaw != "" || err != nil {
			return batches, flaw, err
		}
		if at > 0 && at+n > int64(limit) {
			flaw, err = tailFlaw(segment, at, size)
			return batches, flaw, err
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

// peekBatch returns the length of the batch that r is at, or why there is none.
func peekBatch(r *bufio.Reader, at, size int64) (n int64, flaw string, _ error) {
	head, err := r.Peek(headBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, "", err
	}
	n = record.DeclaredLen(head)
	switch {
	case len(head) == headBytes && allZero(head):
		return 0, fmt.Sprintf("is zero-filled at byte %d", at), nil
	case len(head) == headBytes && (!looksLikeBatch(head) || n > maxBatchBytes):
		return 0, fmt.Sprintf("holds no batch at byte %d", at), nil
	case len(head) < headBytes || n > size-at:
		return 0, fmt.Sprintf("is cut short in the batch at byte %d", at), nil
	}
	return n, "", nil
}

// tailFlaw checks the rest of a segment, from the batch at a position on. That
// can be a gigabyte, so it is walked only if it does not end in a whole batch.
func tailFlaw(segment io.ReaderAt, at, size int64) (string, error) {
	tail := make([]byte, min(size-at, tailBytes))
	if _, err := segment.ReadAt(tail, size-int64(len(tail))); err != nil || endsInBatch(tail) {
		return "", err
	}
	r := bufio.NewReaderSize(io.NewSectionReader(segment, at, size-at), tailBytes)
	for at < size {
		n, flaw, err := peekBatch(r, at, size)
		if flaw != "" || err != nil {
			return flaw, err
		}
		if _, err := r.Discard(int(n)); err != nil {
			return "", err
		}
		at += n
	}
	return "", nil
}

// endsInBatch looks for a head that claims just the bytes from there to the end.
// The checksum tells a batch from bytes that do so by chance.
func endsInBatch(tail []byte) bool {
	for n := headBytes; n <= len(tail); n++ {
		if last := tail[len(tail)-n:]; record.DeclaredLen(last) == int64(n) {
			if b, err := record.Next(last); err == nil && b.Verify() == nil {
				return true
			}
		}
	}
	return false
}

func allZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

// looksLikeBatch judges by the first headBytes of one.
func looksLikeBatch(head []byte) bool {
	return record.DeclaredLen(head) > headBytes && head[headBytes-1] <= 2
}
