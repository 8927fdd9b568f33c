// Package analyze tells what each codec, and merging, would do to topics, ranks
// them by that, and recommends rules. Every figure comes from running a sample
// of the topic through the Rewriter that the proxy uses.
package analyze

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"kproxy/internal/analyze/sample"
	"kproxy/rewrite"
)

// bytesAtOnce bounds the samples that are being read or measured. That is room
// for many small ones, whose round trips would otherwise add up.
const bytesAtOnce = 2 * DefaultSampleBytes

// Options adjust Run. The zero value writes text.
type Options struct {
	// SampleBytes bounds what is read of each topic, and again what is analysed of that
	// once decompressed. Zero means DefaultSampleBytes, or less if there are many topics.
	SampleBytes int
	JSON        bool
	// Details adds each topic's tables to the text. A single topic always has them.
	Details bool
	// Terminal, if not nil, gets a progress bar that is redrawn in place.
	Terminal io.Writer
}

// Run analyses the sources and writes the report to out. One that fails does
// not stop the others; the error then says how many did.
func Run(ctx context.Context, out io.Writer, sources []sample.Source, o Options) error {
	details := o.Details || len(sources) == 1
	a := analyst{everyTable: details || o.JSON, progress: &progress{terminal: o.Terminal, total: len(sources)}}
	topics, err := a.analyzeAll(ctx, sources, sampleLimits(sources, o.SampleBytes))
	if err != nil {
		return err
	}
	r := report{Topics: topics, Total: totalOf(topics), Notes: caveats(topics), Rules: rulesSection(topics)}
	if o.JSON {
		err = writeJSON(out, &r)
	} else {
		_, err = io.WriteString(out, reportText(&r, details))
	}
	if err == nil && r.Total.Failed > 0 {
		return fmt.Errorf("%d of %d topics or files could not be analysed", r.Total.Failed, len(sources))
	}
	return err
}

func writeJSON(out io.Writer, r *report) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}

// An analyst turns sources into topics.
type analyst struct {
	// everyTable is false to measure only what the recommendation needs.
	everyTable bool
	progress   *progress
}

// analyzeAll returns the topics in the order of their sources.
func (a analyst) analyzeAll(ctx context.Context, sources []sample.Source, limits []int) ([]topic, error) {
	defer a.progress.clear()
	var working sync.WaitGroup
	topics := make([]topic, len(sources))
	room, meters := semaphore.NewWeighted(bytesAtOnce), make(chan *meter, runtime.GOMAXPROCS(0))
	for range cap(meters) {
		meters <- newMeter()
	}
	for i, source := range sources {
		bytes := int64(min(limits[i], bytesAtOnce))
		if room.Acquire(ctx, bytes) != nil {
			break
		}
		working.Go(func() {
			defer room.Release(bytes)
			defer a.progress.advance()
			a.progress.show(source.Name, "reading")
			s, err := source.Read(ctx, limits[i])
			if err != nil {
				topics[i] = unanalysed(source.Name, s.Notes, err)
				return
			}
			m := <-meters
			topics[i] = a.analyze(m, source, s, limits[i])
			meters <- m
		})
	}
	working.Wait()
	return topics, ctx.Err()
}

func (a analyst) analyze(m *meter, source sample.Source, s sample.Sample, limit int) topic {
	t := topic{Name: source.Name, Notes: s.Notes, flawed: s.Flawed}
	runs, err := t.survey(s.Runs, limit)
	if err == nil {
		t.heed(s.Compression)
		err = t.measure(m, runs, a.everyTable, func(step string) { a.progress.show(t.Name, step) })
	}
	if err != nil {
		return unanalysed(t.Name, t.Notes, err)
	}
	t.recommend(source.IsTopic)
	t.weigh(s.Logs, runs)
	return t
}

func unanalysed(name string, notes []string, cause error) topic {
	return topic{Name: name, Notes: notes, Error: cause.Error(), Empty: errors.Is(cause, sample.ErrEmpty)}
}

func (t *topic) notef(format string, args ...any) {
	t.Notes = append(t.Notes, fmt.Sprintf(format, args...))
}

// hasLegacy reports whether any of the sample is in format v0 or v1.
func (t *topic) hasLegacy() bool {
	return slices.ContainsFunc(t.Stored, func(s stored) bool { return s.Format != rewrite.V2.String() })
}
