package transcode

const maxMatch = 258

// state is where a parser is in its stream.
type state uint8

const (
	atHeader state = iota
	inCoded
	inStored
	ended
)

// block is a stretch of the content, as literals and matches.
type block struct {
	literals [maxBlock + Slack]byte
	// halves are the lengths and distances of the matches, in turn.
	halves [2 * maxSequences]half
	// numLiterals includes the trailing ones, which no match follows.
	numLiterals, numHalves int
	// room is how much more content it takes, but for a last match.
	room int
}

// half is a length or a distance, in its low 16 bits. Above them is how many of the block's literals come before it.
type half uint32

func (b *block) numSequences() int { return b.numHalves / 2 }

// sequence returns a match, and how many of the block's literals come before it.
func (b *block) sequence(i int) (upTo, length, distance uint32) {
	first, second := uint32(b.halves[2*i&(2*maxSequences-1)]), uint32(b.halves[(2*i+1)&(2*maxSequences-1)])
	return first >> 16, first & 0xffff, second & 0xffff
}

// parser reads a deflate stream, a zstd block's worth at a time.
type parser struct {
	bitReader
	block block

	state state
	final bool
	// storedLeft is for inStored, and the codes for inCoded.
	storedLeft int
	codes      deflateCodes
}

// reset takes the stream with gzip's trailer.
func (p *parser) reset(src []byte) { p.bitReader, p.state = bitReader{src: src}, atHeader }

// next reads until the block is full or the stream ends. It reports false at a fault.
func (p *parser) next() (ok bool) {
	b := &p.block
	b.numLiterals, b.numHalves, b.room = 0, 0, maxBlock-maxMatch // so that no match is split
	for ok = true; ok && p.state != ended && b.room > 0 && b.numSequences() < maxSequences; ok = ok && !p.overran() {
		switch p.state {
		case atHeader:
			ok = p.header()
		case inStored:
			ok = p.stored()
		default:
			ok = p.coded()
		}
	}
	return ok
}

func (p *parser) header() bool {
	const stored, fixed, dynamic = 0, 1, 2
	p.final, p.state = p.read(1) == 1, inCoded
	switch p.read(2) {
	case stored:
		rest := p.rest()
		if len(rest) < 4 || le.Uint16(rest) != ^le.Uint16(rest[2:]) {
			return false
		}
		p.pos, p.storedLeft, p.state = p.pos+4, int(le.Uint16(rest)), inStored
		return true
	case fixed:
		p.codes.setFixed()
		return true
	case dynamic:
		return p.codes.read(&p.bitReader)
	default:
		return false
	}
}

func (p *parser) endBlock() {
	if p.state = atHeader; p.final {
		p.state = ended
	}
}

func (p *parser) stored() bool {
	b, rest := &p.block, p.rest()
	n := min(p.storedLeft, b.room)
	if n > len(rest) {
		return false
	}
	b.numLiterals, b.room = b.numLiterals+copy(b.literals[b.numLiterals:], rest[:n]), b.room-n
	if p.pos, p.storedLeft = p.pos+n, p.storedLeft-n; p.storedLeft == 0 {
		p.endBlock()
	}
	return true
}

// coded is the hot loop. Whether a literal or a match comes next cannot be predicted, so it
// has no branch on that: each symbol is stored as both, and says where the next is looked up.
// It makes no calls and masks its indexes, so that the compiler can use registers.
func (p *parser) coded() bool {
	b := &p.block
	literals, halves, room := b.numLiterals, b.numHalves, b.room
	acc, have, pos, src := p.peek(), p.have, p.pos, p.src
	last := len(src) - 8
	e := isLiteral
	for (room > 0 || e&isLength != 0) && halves < len(b.halves) {
		// Enough bits are left for the look-up, so it need not wait for more to be read.
		table := e & isLength
		e = p.codes.table[entry(acc)%tableSize|table]
		acc |= le.Uint64(src[min(pos, last):]) << (have & 63)
		pos, have = pos+int(^have&63)>>3, have|56
		if e&isSymbol == 0 {
			if e == 0 {
				e = p.codes.long[table/isLength].decode(acc)
			}
			if e&isSymbol == 0 {
				acc, have = acc>>e.bits(), have-e.bits()
				break
			}
		}
		value, literal := e.value(acc), int(e/isLiteral&1)
		acc, have = acc>>e.bits(), have-uint64(e)
		b.literals[literals&(maxBlock-1)], b.halves[halves&(len(b.halves)-1)] = byte(value), half(literals<<16)|half(value)
		literals, halves, room = literals+literal, halves+1-literal, room-literal-int(value)&-int(e/isLength&1)
	}
	p.acc, p.have, p.pos, b.numLiterals, b.numHalves, b.room = acc, have&63, pos, literals, halves, room
	if e&isEnd != 0 {
		p.endBlock()
	}
	return e&(isSymbol|isEnd) != 0
}

// inflate appends the block's content to out, which has Slack to spare beyond size.
// It reports false if that would pass size, or a match reaches back before the start.
func (b *block) inflate(out []byte, size int) ([]byte, bool) {
	w := len(out)
	if w+maxBlock-maxMatch-b.room > size {
		return nil, false
	}
	type step = [Slack / 2]byte
	out = out[:size+Slack]
	from := uint32(0)
	// Most runs and matches take one or two steps, which are done unasked: that is cheaper than a branch.
	for i := range b.numSequences() {
		upTo, length, back := b.sequence(i)
		*(*step)(out[w : w+len(step{})]) = step(b.literals[from%maxBlock:])
		if n := int(upTo - from); n > len(step{}) {
			copy(out[w:], b.literals[from:upTo])
		}
		w, from = w+int(upTo-from), upTo
		distance, end := int(back), w+int(length)
		switch {
		case distance > w:
			return nil, false
		case distance >= len(step{}):
			for ; w < end; w += Slack {
				to, match := (*[Slack]byte)(out[w:w+Slack]), (*[Slack]byte)(out[w-distance:w-distance+Slack])
				*(*step)(to[:]) = step(match[:])
				*(*step)(to[len(step{}):]) = step(match[len(step{}):])
			}
		default:
			for from := w - distance; w < end; { // each copy doubles what there is to copy
				w += copy(out[w:end], out[from:w])
			}
		}
		w = end
	}
	return append(out[:w], b.literals[from:b.numLiterals]...), true
}

// bitReader reads from the low bit up. src ends in eight bytes that are not of the
// stream. From there on it reads anything, and overran tells.
type bitReader struct {
	src []byte
	// acc has the next have bits, which come from before pos.
	pos       int
	acc, have uint64
}

// peek returns at least 16 bits.
func (r *bitReader) peek() uint64 {
	if r.have < 16 {
		r.acc |= le.Uint64(r.src[min(r.pos, len(r.src)-8):]) << r.have
		r.pos, r.have = r.pos+int(63-r.have)>>3, r.have|56
	}
	return r.acc
}

func (r *bitReader) drop(n uint64) { r.acc, r.have = r.acc>>(n&63), r.have-n }

func (r *bitReader) read(n uint64) int {
	v := r.peek() & (1<<n - 1)
	r.drop(n)
	return int(v)
}

func (r *bitReader) overran() bool { return r.pos-int(r.have/8) > len(r.src)-8 }

// rest moves to the next whole byte, and returns those from there on.
func (r *bitReader) rest() []byte {
	r.pos, r.acc, r.have = r.pos-int(r.have/8), 0, 0
	return r.src[min(r.pos, len(r.src)):]
}
