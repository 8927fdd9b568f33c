package transcode

import "math/bits"

const (
	maxCodeBits = 15
	// Longer codes are rare, and larger tables would take longer to fill than they save.
	tableSize, headerTableSize = 1 << 10, 1 << 7

	endOfBlock                           = 256
	maxLengthSymbols, maxDistanceSymbols = 286, 30
)

// entry is a symbol's value, flag, code length and bits, from the top down.
// Zero stands for a code that is
// too long for a table, and one with no flag for a symbol that must not occur.
type entry uint32

const (
	// isLength is also where the distances' table begins, in which the next symbol is.
	isLength entry = tableSize << iota
	isLiteral
	isDistance
	isEnd

	isSymbol = isLength | isLiteral | isDistance
)

// bits returns the length of the code and its extra bits.
func (e entry) bits() uint64 { return uint64(e & 63) }

// value takes the stream from the code on.
func (e entry) value(acc uint64) uint32 {
	return uint32(e>>16) + uint32(acc)&(1<<(e&31)-1)>>(e>>6&15)
}

// The fixed codes have two more symbols each than may occur.
var lengthMeanings, distanceMeanings = func() (lengths [maxLengthSymbols + 2]entry, distances [maxDistanceSymbols + 2]entry) {
	for literal := range entry(256) {
		lengths[literal] = literal<<16 | isLiteral
	}
	lengths[endOfBlock] = isEnd
	// Each step symbols have one more extra bit than those before.
	bases := func(meanings []entry, flag, base entry, step int) {
		for i := range meanings {
			extra := entry(max(i/step-1, 0))
			meanings[i], base = base<<16|extra|flag, base+1<<extra
		}
	}
	bases(lengths[endOfBlock+1:maxLengthSymbols-1], isLength, 3, 4)
	lengths[maxLengthSymbols-1] = maxMatch<<16 | isLength
	bases(distances[:maxDistanceSymbols], isDistance, 1, 2)
	return lengths, distances
}()

// deflateCodes are those of a deflate block. The lengths' code has the literals too.
type deflateCodes struct {
	// table is by the next bits of the stream: first for lengths, and then for distances.
	table [2 * tableSize]entry
	long  [2]prefixCode
	// fixed spares a stream of many small blocks from building them each time.
	fixed bool
}

func (c *deflateCodes) setFixed() {
	if c.fixed {
		return
	}
	var lengths [len(lengthMeanings)]uint8
	for symbol := range lengths {
		switch lengths[symbol] = 8; {
		case symbol >= 144 && symbol < 256:
			lengths[symbol] = 9
		case symbol >= 256 && symbol < 280:
			lengths[symbol] = 7
		}
	}
	c.buildLengths(lengths[:])
	for symbol := range distanceMeanings {
		lengths[symbol] = 5
	}
	c.buildDistances(lengths[:len(distanceMeanings)])
	c.fixed = true
}

// read takes the codes from a dynamic block's header, and reports whether they are sound.
func (c *deflateCodes) read(r *bitReader) bool {
	const repeat, fewZeros = 16, 17
	order := [...]uint8{16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15}
	c.fixed = false
	numLengths := r.read(5) + 257
	total := numLengths + r.read(5) + 1
	var ofHeader [len(order)]uint8
	for _, symbol := range order[:r.read(4)+4] {
		ofHeader[symbol] = uint8(r.read(3))
	}
	if numLengths > maxLengthSymbols || total-numLengths > maxDistanceSymbols || !c.long[0].build(c.table[:headerTableSize], ofHeader[:], lengthMeanings[:]) {
		return false
	}
	var lengths [maxLengthSymbols + maxDistanceSymbols]uint8
	for i := 0; i < total; {
		e := c.table[r.peek()%headerTableSize]
		r.drop(e.bits())
		switch symbol := e >> 16; {
		case symbol < repeat:
			lengths[i], i = uint8(symbol), i+1
		case symbol == repeat:
			end := i + 3 + r.read(2)
			if i == 0 || end > total {
				return false
			}
			for ; i < end; i++ {
				lengths[i] = lengths[i-1]
			}
		case symbol == fewZeros:
			i += 3 + r.read(3)
		default:
			i += 11 + r.read(7)
		}
		if i > total {
			return false
		}
	}
	return lengths[endOfBlock] > 0 && c.buildLengths(lengths[:numLengths]) && c.buildDistances(lengths[numLengths:total])
}

func (c *deflateCodes) buildLengths(lengths []uint8) bool {
	return c.long[0].build(c.table[:tableSize], lengths, lengthMeanings[:]) || c.long[0].hasOneBitAtMost()
}

func (c *deflateCodes) buildDistances(lengths []uint8) bool {
	return c.long[1].build(c.table[tableSize:], lengths, distanceMeanings[:]) || c.long[1].hasOneBitAtMost()
}

// prefixCode is a canonical Huffman code.
type prefixCode struct {
	// count is the codes of each length, and sorted is all in the order of their codes.
	count  [maxCodeBits + 1]uint16
	sorted [512]entry
}

// build also fills a table with the codes that fit it, and reports whether the code is complete.
func (p *prefixCode) build(table []entry, lengths []uint8, meanings []entry) bool {
	var all [len(p.sorted)]uint16
	numUsed := 0
	for symbol, n := range lengths {
		all[numUsed&(len(all)-1)], numUsed = uint16(symbol)<<4|uint16(n), numUsed+(int(n)+15)>>4
	}
	clear(p.count[:])
	for _, used := range all[:numUsed] {
		p.count[used&maxCodeBits]++
	}
	var next [maxCodeBits + 1]uint16
	unused := 1
	for n, at := 1, uint16(0); n <= maxCodeBits; n++ {
		next[n], at, unused = at, at+p.count[n], 2*unused-int(p.count[n])
	}
	if unused < 0 {
		return false
	}
	for _, used := range all[:numUsed] {
		n := used & maxCodeBits
		p.sorted[int(next[n])&(len(p.sorted)-1)] = meanings[used>>4] + entry(n)<<6 + entry(n)
		next[n]++
	}
	// The table for n bits is that for one fewer twice over, and the codes of n bits.
	table[0] = 0
	for n, code, sorted := 1, uint16(0), p.sorted[:]; 1<<n <= len(table); n++ {
		copy(table[1<<(n-1):1<<n], table)
		for _, e := range sorted[:p.count[n]] {
			table[bits.Reverse16(code)], code = e, code+1<<(16-n)
		}
		sorted = sorted[p.count[n]:]
	}
	return unused == 0
}

// hasOneBitAtMost is true of the only incomplete codes that zlib takes: of one symbol, or none.
func (p *prefixCode) hasOneBitAtMost() bool {
	return p.count == [len(p.count)]uint16{} || p.count == [len(p.count)]uint16{1: 1}
}

// decode goes a bit at a time.
func (p *prefixCode) decode(acc uint64) entry {
	for n, code, first := 1, 0, 0; n <= maxCodeBits; n++ {
		count := int(p.count[n])
		if code = 2*code + int(acc&1); code < count {
			return p.sorted[(first+code)&(len(p.sorted)-1)]
		}
		acc, code, first = acc>>1, code-count, first+count
	}
	return 0
}
