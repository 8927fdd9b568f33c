package rewrite

import (
	"bytes"
	"container/list"
	"crypto/sha256"
	"sync"
	"sync/atomic"
	"time"

	"kproxy/codec"
	"kproxy/internal/record"
)

const (
	// entryOverhead is what an entry takes beside its batch.
	entryOverhead = 400
	// cacheIdle is the least time for which an unused cache is kept, and half of the most.
	cacheIdle = 5 * time.Second
	// cachePatience bounds the wait for another consumer's work on the same batch.
	// That one may itself be waiting, for memory that this one holds.
	cachePatience = 10 * time.Millisecond
	// scoutOneIn is the share of batches that are kept while none is asked for twice.
	scoutOneIn = 32
)

// cache keeps fetched batches as they were rewritten, for the next consumer
// group. It is asked only with the bytes that a broker has just given to that
// consumer, so it shows nobody a record that they may not read.
type cache struct {
	limit int
	// unwanted is the bytes kept since the last hit.
	unwanted atomic.Int64

	mu      sync.Mutex
	entries map[cacheKey]*cacheEntry
	order   list.List // of the finished entries' keys, oldest first
	bytes   int
	// used is cleared by each sweep, and sweeping is set while another is due.
	used, sweeping bool
}

// cacheKey is all that a conversion's output depends on, unless it is cut.
type cacheKey struct {
	source                           [sha256.Size]byte
	to                               encoding
	level                            int
	optional, mustShrink, transcodes bool
}

// cacheEntry never changes once done is closed.
type cacheEntry struct {
	done chan struct{}
	// kept is false if the work failed, or was for its own consumer only.
	kept bool

	out         []byte
	content     int
	same        bool
	lost        Shortfall
	firstOffset int64
}

// convertCached is convert, at most once for each batch and encoding.
func (w *worker) convertCached(c *conversion) error {
	// Without compressing, a conversion costs no more than its key would. A merged
	// batch depends on where a fetch began, so it seldom comes again.
	if w.rewriter.cache == nil || w.dir != fetch || c.to.codec == codec.None || c.merged || !w.rewriter.cache.wants(c.in.first) {
		return w.convert(c)
	}
	key := cacheKey{sha256.Sum256(c.in.bytes), c.to, c.level, c.optional, c.mustShrink, c.transcodes}
	entry, ours := w.rewriter.cache.claim(key)
	if !ours && entry.await() && entry.serves(c) {
		w.tally.CacheHits++
		w.rewriter.cache.unwanted.Store(0)
		c.out, c.content, c.same = entry.out, entry.content, entry.same
		c.lost.add(&entry.lost)
		return nil
	}
	w.tally.CacheMisses++
	if !ours {
		return w.convert(c)
	}

	defer w.rewriter.cache.finish(key, entry) // on a panic too
	alone := *c
	alone.lost = Shortfall{} // what the plan has skipped is this consumer's own
	err := w.convert(&alone)
	if entry.kept = err == nil && !alone.trimmedBack && !alone.trimmedFront && len(alone.out) <= w.rewriter.cache.limit/8; entry.kept {
		entry.out, entry.content, entry.same = bytes.Clone(alone.out), alone.content, alone.same
		entry.lost, entry.firstOffset = alone.lost, alone.firstOffset
	}
	alone.lost.add(&c.lost)
	*c = alone
	return err
}

// wants spares a lone consumer group the hashing and the memory. Once a quarter
// of the cache has been filled in vain, only a few batches are kept, the same for
// every consumer, until a hit on one shows that another group has come.
func (c *cache) wants(b record.Batch) bool {
	return c.unwanted.Load() < int64(c.limit/4) || b.StoredChecksum()%scoutOneIn == 0
}

// serves reports whether c would have left nothing out either.
func (e *cacheEntry) serves(c *conversion) bool {
	return c.to.format == V2 || c.from <= e.firstOffset && (c.trimTo == 0 || len(e.out) <= c.trimTo)
}

func (e *cacheEntry) await() (kept bool) {
	select {
	case <-e.done:
		return e.kept
	default: // most hits need no timer
	}
	select {
	case <-e.done:
		return e.kept
	case <-time.After(cachePatience):
		return false
	}
}

// claim returns the key's entry. If that is new, the caller must fill and finish it.
func (c *cache) claim(key cacheKey) (_ *cacheEntry, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.used = true; !c.sweeping {
		c.sweeping = true
		time.AfterFunc(cacheIdle, c.sweep)
	}
	if entry := c.entries[key]; entry != nil {
		return entry, false
	}
	if c.entries == nil {
		c.entries = map[cacheKey]*cacheEntry{}
	}
	entry := &cacheEntry{done: make(chan struct{})}
	c.entries[key] = entry
	return entry, true
}

// finish drops the oldest entries, not the least used: consumers read forwards.
func (c *cache) finish(key cacheKey, entry *cacheEntry) {
	close(entry.done)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !entry.kept {
		delete(c.entries, key)
		return
	}
	c.order.PushBack(key)
	c.unwanted.Add(int64(cap(entry.out) + entryOverhead))
	c.bytes += cap(entry.out) + entryOverhead
	c.shrinkTo(c.limit)
}

func (c *cache) shrinkTo(limit int) {
	for c.bytes > limit {
		key := c.order.Remove(c.order.Front()).(cacheKey)
		c.bytes -= cap(c.entries[key].out) + entryOverhead
		delete(c.entries, key)
	}
}

func (c *cache) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sweeping, c.used = c.used, false; c.sweeping {
		time.AfterFunc(cacheIdle, c.sweep)
	} else if c.shrinkTo(0); len(c.entries) == 0 {
		c.entries = nil // a map never shrinks
		c.unwanted.Store(0)
	}
}
