package transcode

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/cespare/xxhash/v2"
)

// anyBlock fills b with sequences that no compressor need ever choose, and appends their content.
func anyBlock(rng *rand.Rand, b *block, content []byte) []byte {
	start, alphabet, lowest, skew := len(content), 1+rng.IntN(1<<rng.IntN(9)), rng.IntN(2)*rng.IntN(256), rng.IntN(3)
	b.numLiterals, b.numHalves = 0, 0
	addLiterals := func(n int) {
		for range max(n, 1-len(content)) {
			v := rng.IntN(alphabet)
			for range skew {
				v = rng.IntN(v + 1)
			}
			b.literals[b.numLiterals], b.numLiterals, content = byte(lowest+v), b.numLiterals+1, append(content, byte(lowest+v))
		}
	}
	// Half of the time a field hardly varies, which makes for the shortest tables.
	spread := func(bits int) int { return 1 << (rng.IntN(bits) * rng.IntN(2)) }
	leastRun, runs, leastLength, lengths, distances := rng.IntN(3), spread(8), 3+rng.IntN(2)*rng.IntN(256), 1<<rng.IntN(1+rng.IntN(9)), spread(16)
	for n := rng.IntN(2 << rng.IntN(1+rng.IntN(11))); n > 0 && len(content)-start < 60_000; n-- {
		addLiterals(leastRun + rng.IntN(runs))
		length, distance := min(leastLength+rng.IntN(lengths), maxMatch), min(1+rng.IntN(distances), len(content))
		b.halves[b.numHalves], b.halves[b.numHalves+1] = half(b.numLiterals<<16|length), half(b.numLiterals<<16|distance)
		b.numHalves += 2
		for range length {
			content = append(content, content[len(content)-distance])
		}
	}
	addLiterals(rng.IntN(1 << rng.IntN(12)))
	return content
}

func TestAnySequencesCanBeRead(t *testing.T) {
	rng, e, b := rand.New(rand.NewPCG(9, 9)), &shared.encoder, &shared.parser.block
	for i := range 4000 {
		var blocks, content []byte
		e.reset()
		for left := rng.IntN(3); left >= 0; left-- {
			start := len(content)
			content = anyBlock(rng, b, content)
			blocks = e.append(blocks, b, content[start:], left == 0)
		}
		frame := le.AppendUint32(append(appendFrameHeader(nil, len(content)), blocks...), uint32(xxhash.Sum64(content)))
		if got, err := decoder.DecodeAll(frame, nil); err != nil || !bytes.Equal(got, content) {
			t.Fatalf("frame %d, of %d bytes: %v", i, len(content), err)
		}
	}
}
