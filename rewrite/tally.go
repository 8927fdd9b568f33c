package rewrite

import (
	"cmp"
	"time"

	"kproxy/codec"
	"kproxy/internal/record"
)

// Tally counts what one call saw and did.
type Tally struct {
	// In and Out are the whole batches taken and delivered, rewritten or not.
	In, Out []Batches
	// Work includes what was spent on batches that were then not delivered.
	Work []Work
	// CacheHits and CacheMisses count the batches that were looked for in the cache.
	CacheHits, CacheMisses int
	// Transcoded counts the batches that went from gzip to zstd with gzip's matches.
	Transcoded int
	// TranscoderFault is set once in a Rewriter's life, if a check of that has
	// failed. The batch was not harmed, and no more are transcoded.
	TranscoderFault error
	Shortfall
}

// CPU returns the time of all the Work.
func (t *Tally) CPU() (sum time.Duration) {
	for _, w := range t.Work {
		sum += w.CPU
	}
	return sum
}

// Batches counts the batches of one format and codec. A plain v0 or v1 message
// is a batch of its own.
type Batches struct {
	Format       Format
	Codec        codec.Codec
	Count, Bytes int
}

// Op is a kind of codec call.
type Op uint8

// The codec calls.
const (
	Compress Op = iota
	Decompress
)

// String returns "compress" or "decompress".
func (o Op) String() string {
	if o == Compress {
		return "compress"
	}
	return "decompress"
}

// Work sums the calls to one codec. Bytes are exact; CPU is sampled when calls
// are small and frequent.
type Work struct {
	Op    Op
	Codec codec.Codec
	// Level is zero for Decompress, and for codecs without levels.
	Level                     int
	RawBytes, CompressedBytes int
	CPU                       time.Duration
}

// Shortfall counts where the delivered batches differ from the ideal.
type Shortfall struct {
	// LostHeaders and LostTimestamps count records that an old format stripped.
	LostHeaders, LostTimestamps int
	skipped                     [reasonLimit]int
}

// Skipped returns how many batches missed their Target for a reason.
func (s *Shortfall) Skipped(r Reason) int {
	if r >= reasonLimit {
		return 0
	}
	return s.skipped[r]
}

func (s *Shortfall) add(other *Shortfall) {
	s.LostHeaders += other.LostHeaders
	s.LostTimestamps += other.LostTimestamps
	for r, n := range other.skipped {
		s.skipped[r] += n
	}
}

// addEffort adds what a worker counts.
func (t *Tally) addEffort(other *Tally) {
	t.CacheHits += other.CacheHits
	t.CacheMisses += other.CacheMisses
	t.Transcoded += other.Transcoded
	t.TranscoderFault = cmp.Or(t.TranscoderFault, other.TranscoderFault)
	for _, w := range other.Work {
		t.Work = addWork(t.Work, w)
	}
}

func addWork(sums []Work, w Work) []Work {
	for i := range sums {
		if s := &sums[i]; s.Op == w.Op && s.Codec == w.Codec && s.Level == w.Level {
			s.RawBytes += w.RawBytes
			s.CompressedBytes += w.CompressedBytes
			s.CPU += w.CPU
			return sums
		}
	}
	return append(sums, w)
}

// countBatches adds the whole batches of set to sums, and returns their bytes too.
func countBatches(sums []Batches, set []byte) ([]Batches, int) {
	total := 0
	for b := range record.All(set) {
		s, i := encodingOf(b), 0
		for i < len(sums) && (encoding{sums[i].Format, sums[i].Codec}) != s {
			i++
		}
		if i == len(sums) {
			sums = append(sums, Batches{Format: s.format, Codec: s.codec})
		}
		sums[i].Count++
		sums[i].Bytes += len(b)
		total += len(b)
	}
	return sums, total
}
