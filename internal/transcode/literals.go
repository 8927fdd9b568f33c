package transcode

import "math/bits"

const (
	maxHuffmanBits = 11
	// fewLiterals would not pay for the description of their code.
	fewLiterals = 64
)

// huffman is the code of a block's literals.
type huffman struct {
	count [256]uint32
	// lengths are zero for bytes that do not occur. used are the others, in order.
	lengths [256]uint8
	used    []uint8
	usedAt  [256]uint8
	codes   [256]struct{ value, bits uint16 }
	weights fseTable
}

// writeLiterals writes a block's first section.
func (h *huffman) writeLiterals(w *bitWriter, literals []byte) {
	const stored = 0
	n := len(literals)
	if n > fewLiterals && h.writeCompressed(w, literals) {
		return
	}
	*w = bitWriter{out: w.out}
	switch {
	case n < 1<<5:
		*w = w.add(uint64(stored|n<<3), 8).flush()
	case n < 1<<12:
		*w = w.add(uint64(stored|1<<2|n<<4), 16).flush()
	default:
		*w = w.add(uint64(stored|3<<2|n<<4), 24).flush()
	}
	w.bytes(literals...)
}

// writeCompressed reports whether that could be done, and in fewer bytes.
func (h *huffman) writeCompressed(w *bitWriter, literals []byte) bool {
	const compressed = 2
	// The header has two sizes. With the narrowest there is one stream, and else there are four.
	n, format, sizeBits := len(literals), uint64(0), uint64(10)
	if n >= 1<<14 {
		format, sizeBits = 3, 18
	} else if n >= 1<<10 {
		format, sizeBits = 2, 14
	}
	headerLen := int(4+2*sizeBits) / 8
	if w.pos = headerLen; !h.chooseLengths(literals) || !h.writeWeights(w, h.assignCodes()) {
		return false
	}
	if format == 0 {
		h.writeStream(w, literals)
	} else {
		sizesAt, quarter := w.pos, (n+3)/4
		w.pos += 6
		for i := range 3 {
			from := w.pos
			h.writeStream(w, literals[i*quarter:][:quarter])
			le.PutUint16(w.out[sizesAt+2*i:], uint16(w.pos-from))
		}
		h.writeStream(w, literals[3*quarter:])
	}
	var header [8]byte
	le.PutUint64(header[:], compressed|format<<2|uint64(n)<<4|uint64(w.pos-headerLen)<<(4+sizeBits))
	copy(w.out[:headerLen], header[:])
	return w.pos < n
}

// chooseLengths makes a complete code without sorting, and reports false if there is but one
// symbol. Each length is the ideal one rounded up. What that leaves of the code goes to
// the symbols that have lost most by the rounding.
func (h *huffman) chooseLengths(literals []byte) bool {
	clear(h.count[:])
	for _, b := range literals {
		h.count[b]++
	}
	// Counting rare symbols as a little more keeps their codes within maxHuffmanBits.
	least, total, used := uint32(len(literals)/1700+1), uint32(0), 0
	for symbol, n := range h.count {
		h.usedAt[used&255] = uint8(symbol)
		used += int(min(n, 1))
	}
	if h.used = h.usedAt[:used]; used < 2 {
		return false
	}
	for _, symbol := range h.used {
		total += max(h.count[symbol], least)
	}

	// Symbols that have lost about alike are in one list. Its links are symbols plus one.
	const classes = 16
	var heads [classes]uint16
	var links [256]uint16
	clear(h.lengths[:])
	scale, left := ^uint32(0)/total, 1<<maxHuffmanBits
	for _, symbol := range h.used {
		share := max(h.count[symbol], least) * scale
		length := bits.LeadingZeros32(share) + 1
		class := ^(share << (length & 31)) >> 28
		h.lengths[symbol], left = uint8(length), left-1<<(maxHuffmanBits-length)
		links[symbol], heads[class] = heads[class], uint16(symbol)+1
	}
	for left > 0 { // one of the longest codes always fits
		for _, link := range heads {
			for ; link != 0; link = links[uint8(link-1)] {
				length := &h.lengths[uint8(link-1)]
				if cost := 1 << (maxHuffmanBits - *length); cost <= left && *length > 1 {
					*length, left = *length-1, left-cost
				}
			}
		}
	}
	return true
}

// assignCodes numbers the longest codes first, and returns their length.
func (h *huffman) assignCodes() (longest uint8) {
	var count, next [16]uint16
	for _, symbol := range h.used {
		count[h.lengths[symbol]&15]++
		longest = max(longest, h.lengths[symbol])
	}
	for length := longest; length > 1; length-- {
		next[length-1] = (next[length] + count[length]) / 2
	}
	for _, symbol := range h.used {
		length := h.lengths[symbol] & 15
		h.codes[symbol].value, h.codes[symbol].bits = next[length], uint16(length)
		next[length]++
	}
	return longest
}

// writeWeights describes the code, and reports whether the format can. The last
// symbol's weight follows from the others.
func (h *huffman) writeWeights(to *bitWriter, longest uint8) bool {
	const maxWeightsLog, longestDescription = 6, 127
	var all [256]uint8
	t, weights := &h.weights, all[:h.used[len(h.used)-1]]
	clear(t.count[:])
	t.count[0] = uint32(len(weights) - (len(h.used) - 1))
	for _, symbol := range h.used[:len(h.used)-1] {
		all[symbol] = longest + 1 - h.lengths[symbol]
		t.count[all[symbol]%maxSymbols]++
	}
	sizeAt := to.pos
	to.pos++
	if t.writeFor(to, len(weights), maxWeightsLog); t.log == 0 {
		return false
	}
	// Two states take turns, the first with the even places.
	n := len(weights)
	w, state, other := *to, t.start(weights[n-1]), t.start(weights[n-2])
	for i := n - 3; i >= 0; i-- {
		w, state = t.encode(w, state, weights[i])
		w, state, other = w.flush(), other, state
	}
	*to = t.finish(t.finish(w, state), other).close()
	to.out[sizeAt] = byte(to.pos - sizeAt - 1)
	return to.pos-sizeAt-1 <= longestDescription
}

// writeStream goes backwards, since a reader begins at the end.
func (h *huffman) writeStream(to *bitWriter, literals []byte) {
	w := *to
	add := func(w bitWriter, literal byte) bitWriter {
		return w.add(uint64(h.codes[literal].value), uint64(h.codes[literal].bits))
	}
	i := len(literals)
	for ; i >= 4; i -= 4 {
		four := literals[i-4 : i]
		w = add(add(add(add(w, four[3]), four[2]), four[1]), four[0]).flush()
	}
	for ; i > 0; i-- {
		w = add(w, literals[i-1])
	}
	*to = w.close()
}
