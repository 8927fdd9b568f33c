package transcode

import "math/bits"

// blockEncoder writes the blocks of one frame.
type blockEncoder struct {
	// recent are the distances that zstd has short codes for.
	recent [3]uint32

	huffman                                 huffman
	literalLengths, distances, matchLengths fseTable
	coded                                   [maxSequences]codedSequence
	// out has room for the worst: 11 bits for each literal, and 10 bytes for each sequence.
	out [outSize + 8]byte
}

const outSize = 256 << 10

// codedSequence is a sequence as three symbols, and the bits that go beside them.
type codedSequence struct {
	extra                                      uint64
	literalLength, matchLength, distance, bits uint8
}

func (e *blockEncoder) reset() { e.recent = [3]uint32{1, 4, 8} }

// append writes b, which stands for content.
func (e *blockEncoder) append(dst []byte, b *block, content []byte, last bool) []byte {
	const compressed = 2 << 1
	recent, header := e.recent, 0
	w := bitWriter{out: &e.out}
	e.huffman.writeLiterals(&w, b.literals[:b.numLiterals])
	if e.writeSequences(&w, b) && w.pos < len(content) {
		content, header = e.out[:w.pos], compressed
	} else {
		e.recent = recent // a reader sees no sequences in a stored block
	}
	if header |= len(content) << 3; last {
		header |= 1
	}
	return append(append(dst, byte(header), byte(header>>8), byte(header>>16)), content...)
}

// writeSequences reports whether every reader takes the result.
func (e *blockEncoder) writeSequences(w *bitWriter, b *block) bool {
	coded := e.code(b)
	if n := len(coded); n < 0x80 {
		w.bytes(byte(n))
	} else {
		w.bytes(0x80|byte(n>>8), byte(n))
	}
	if len(coded) == 0 {
		return true
	}
	const maxLengthsLog, maxDistancesLog = 9, 8
	modesAt := w.pos
	w.bytes(0)
	w.out[modesAt] = e.literalLengths.writeFor(w, len(coded), maxLengthsLog) << 6
	w.out[modesAt] |= e.distances.writeFor(w, len(coded), maxDistancesLog) << 4
	lastTableAt := w.pos
	w.out[modesAt] |= e.matchLengths.writeFor(w, len(coded), maxLengthsLog) << 2
	e.writeCoded(w, coded)
	// Go's usual reader wants four bytes from the start of a table's description. Only the last can have fewer.
	return e.matchLengths.log == 0 || w.pos-lastTableAt >= 4
}

// code gives each sequence its symbols, and counts them.
func (e *blockEncoder) code(b *block) []codedSequence {
	clear(e.literalLengths.count[:])
	clear(e.matchLengths.count[:])
	clear(e.distances.count[:])
	first, second, third := e.recent[0], e.recent[1], e.recent[2]
	n, from := 0, uint32(0)
	for i, count := 0, b.numSequences(); i < count; n++ {
		upTo, length, d := b.sequence(i)
		if i++; length == maxMatch { // deflate has to split a match that zstd need not
			for ; i < count; i++ {
				nextUpTo, more, next := b.sequence(i)
				if nextUpTo != upTo || next != d {
					break
				}
				length += more
			}
		}
		literals := upTo - from
		from = upTo
		// Values 1 to 3 name the recent distances. With no literals the first cannot be
		// named, and the others move up.
		noLiterals := equal(literals, 0)
		isFirst, isSecond := equal(d, first)&^noLiterals, equal(d, second)
		value := choose(isFirst, 1, choose(isSecond, 2+noLiterals, choose(equal(d, third), 3+noLiterals, d+3)))
		first, second, third = d, choose(isFirst, second, first), choose(isFirst|isSecond, third, second)

		literal, match := literalLengthCodes.of(literals), matchLengthCodes.of(length-3)
		distance := uint8(bits.Len32(value) - 1)
		extra := (uint64(value^1<<(distance&31))<<(match.bits&63)|uint64(match.extra))<<(literal.bits&63) | uint64(literal.extra)
		c := &e.coded[n&(maxSequences-1)]
		c.extra, c.literalLength, c.matchLength, c.distance, c.bits = extra, literal.symbol, match.symbol, distance, literal.bits+match.bits+distance
		e.literalLengths.count[literal.symbol%maxSymbols]++
		e.matchLengths.count[match.symbol%maxSymbols]++
		e.distances.count[distance%maxSymbols]++
	}
	e.recent = [3]uint32{first, second, third}
	return e.coded[:n]
}

// equal and choose stand in for branches that cannot be predicted. True is all ones, and so minus one.

func equal(a, b uint32) uint32           { return uint32((int64(a^b) - 1) >> 63) }
func choose(mask, yes, no uint32) uint32 { return no ^ (yes^no)&mask }

// writeCoded goes backwards, since a reader begins at the end.
func (e *blockEncoder) writeCoded(to *bitWriter, coded []codedSequence) {
	last := coded[len(coded)-1]
	literal, match, distance := e.literalLengths.start(last.literalLength), e.matchLengths.start(last.matchLength), e.distances.start(last.distance)
	w := to.add(last.extra, uint64(last.bits)).flush()
	for i := len(coded) - 2; i >= 0; i-- {
		s := &coded[i]
		w, distance = e.distances.encode(w, distance, s.distance)
		w, match = e.matchLengths.encode(w, match, s.matchLength)
		w, literal = e.literalLengths.encode(w, literal, s.literalLength)
		if s.bits > 30 { // the states have taken up to 26
			w = w.flush()
		}
		w = w.add(s.extra, uint64(s.bits)).flush()
	}
	*to = e.literalLengths.finish(e.distances.finish(e.matchLengths.finish(w, match), distance), literal).close()
}

// lengthCode is a length's symbol, and how many of its low bits go beside that.
type lengthCode struct {
	symbol, bits uint8
	extra        uint16
}

// lengthCodes has those of short lengths. From there on each power of two has a symbol.
type lengthCodes struct {
	short [128]lengthCode
	// beforePowers is the symbol of a long length, less its extra bits.
	beforePowers uint8
}

var (
	literalLengthCodes = newLengthCodes(16, 1, 1, 1, 1, 2, 2, 3, 3, 4, 6)
	matchLengthCodes   = newLengthCodes(32, 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5)
)

// newLengthCodes takes how many lengths are their own symbol, and the extra bits of the symbols after them.
func newLengthCodes(exact int, extra ...uint8) (c lengthCodes) {
	length, symbol := 0, uint8(0)
	for _, n := range append(make([]uint8, exact), extra...) {
		for low := range uint16(1) << n {
			c.short[length], length = lengthCode{symbol, n, low}, length+1
		}
		symbol++
	}
	c.beforePowers = symbol - 7
	return c
}

func (c *lengthCodes) of(length uint32) lengthCode {
	if length < uint32(len(c.short)) {
		return c.short[length]
	}
	n := uint8(bits.Len32(length) - 1)
	return lengthCode{c.beforePowers + n, n, uint16(length ^ 1<<(n&31))}
}

// bitWriter writes from the low bit up. It is passed by value, so that it stays in registers.
type bitWriter struct {
	out *[outSize + 8]byte
	pos int
	// acc has the have bits from pos on.
	acc, have uint64
}

// add takes a value of n bits. Up to 56 may be added between flushes.
func (w bitWriter) add(value, n uint64) bitWriter {
	w.acc, w.have = w.acc|value<<(w.have&63), w.have+n
	return w
}

func (w bitWriter) flush() bitWriter {
	le.PutUint64(w.out[w.pos&(outSize-1):], w.acc)
	w.pos, w.acc, w.have = w.pos+int(w.have>>3), w.acc>>(w.have&56), w.have&7
	return w
}

// pad moves to the next whole byte.
func (w bitWriter) pad() bitWriter { return w.add(0, -w.have&7).flush() }

// close ends a stream that is read backwards, with the bit that marks its end.
func (w bitWriter) close() bitWriter { return w.flush().add(1, 1).pad() }

// bytes is for when the writer is at a whole byte.
func (w *bitWriter) bytes(b ...byte) { w.pos += copy(w.out[w.pos:], b) }
