package transcode

import "math/bits"

const (
	maxSymbols               = 64
	minTableLog, maxTableLog = 5, 9
)

// fseTable is a finite state entropy code. While encoding, a state is a reader's plus the table's size.
type fseTable struct {
	// count is how often each symbol occurs, and then how many states it has.
	count [maxSymbols]uint32
	log   uint64
	// states has each symbol's in a row.
	states [1 << maxTableLog]uint16
	rules  [maxSymbols]fseRule
}

// fseRule leads to one of a symbol's states. A state plus bits, over 65,536, is how many of its
// bits are written. What is left of it, plus first, is the place in states.
type fseRule struct{ bits, first uint32 }

// writeFor makes the table for total counted symbols, describes it, and returns its mode.
func (t *fseTable) writeFor(w *bitWriter, total, maxLog int) (mode byte) {
	const oneSymbol, described = 1, 2
	used, last := 0, 0
	for symbol, n := range t.count {
		if n > 0 {
			used, last = used+1, symbol
		}
	}
	if used == 1 { // whose one state takes no bits
		t.log, t.rules[last], t.states[0] = 0, fseRule{}, 0
		w.bytes(byte(last))
		return oneSymbol
	}
	t.log = uint64(min(max(bits.Len(uint(total))-2, bits.Len(uint(used)), minTableLog), maxLog))
	count := t.count[:last+1]
	normalize(count, total, 1<<t.log)
	t.describe(w, count)
	t.build(count)
	return described
}

// normalize scales counts to a sum of size, and keeps each that is not zero at one or more.
func normalize(count []uint32, total, size int) {
	const point = 20
	scale, left, largest := uint32(size<<point/total), size, 0
	for symbol, n := range count {
		if n > 0 {
			count[symbol] = max((n*scale+1<<(point-1))>>point, 1)
			if left -= int(count[symbol]); count[symbol] > count[largest] {
				largest = symbol
			}
		}
	}
	// Rare symbols have been rounded up, and the common ones pay for it in turn.
	for least := count[largest] / 2; left < 0; least = max(least/2, 1) {
		for symbol, n := range count {
			if n > max(least, 1) && left < 0 {
				count[symbol], left = n-1, left+1
			}
		}
	}
	count[largest] += uint32(left)
}

// describe writes each count in as few bits as the states that are left allow.
func (t *fseTable) describe(to *bitWriter, count []uint32) {
	w := to.add(t.log-minTableLog, 4)
	for symbol, left := 0, uint64(1)<<t.log; symbol < len(count); {
		value, n := uint64(count[symbol])+1, uint64(bits.Len64(left+1))
		switch short := 1<<n - 1 - (left + 1); {
		case value < short:
			w = w.add(value, n-1)
		case value < 1<<(n-1):
			w = w.add(value, n)
		default:
			w = w.add(value+short, n)
		}
		if symbol, left = symbol+1, left-(value-1); value == 1 { // a zero is followed by how many more come
			zeros := uint64(0)
			for ; count[symbol] == 0; symbol++ {
				if zeros++; zeros == 3 {
					w, zeros = w.add(3, 2).flush(), 0
				}
			}
			w = w.add(zeros, 2)
		}
		w = w.flush()
	}
	*to = w.pad()
}

func (t *fseTable) build(count []uint32) {
	var symbols [len(t.states)]uint8
	var next [maxSymbols]uint32
	size := uint32(1) << t.log
	step, state, first := size>>1+size>>3+3, uint32(0), uint32(0)
	for symbol, n := range count {
		if n == 0 {
			continue
		}
		most := uint32(t.log) - uint32(bits.Len32(n)-1)
		t.rules[symbol%maxSymbols], next[symbol%maxSymbols] = fseRule{most<<16 - n<<most, first - n}, first
		first += n
		for range n {
			symbols[state%uint32(len(symbols))], state = uint8(symbol), (state+step)&(size-1)
		}
	}
	for state, symbol := range symbols[:size] {
		t.states[next[symbol%maxSymbols]%uint32(len(t.states))] = uint16(size) + uint16(state)
		next[symbol%maxSymbols]++
	}
}

// start returns the first state of the symbol that is read last. That one has bits to
// read if any has, by the lack of which a reader of weights finds their end.
func (t *fseTable) start(symbol uint8) uint32 {
	return uint32(t.states[(t.rules[symbol].first+t.count[symbol]*uint32(min(t.log, 1)))%uint32(len(t.states))])
}

// encode writes what leads a reader from a state of symbol, which it returns, to state.
func (t *fseTable) encode(w bitWriter, state uint32, symbol uint8) (bitWriter, uint32) {
	rule := t.rules[symbol%maxSymbols]
	n := (state + rule.bits) >> 16 & 31
	w.acc, w.have = w.acc|uint64(state&(1<<n-1))<<(w.have&63), w.have+uint64(n)
	return w, uint32(t.states[(state>>n+rule.first)%(1<<maxTableLog)])
}

// finish writes the state that a reader begins in.
func (t *fseTable) finish(w bitWriter, state uint32) bitWriter {
	return w.add(uint64(state)&(1<<t.log-1), t.log)
}
