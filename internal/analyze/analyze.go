// Package analyze tells what each codec, and merging, would do to a topic, and
// recommends a rule. Every figure comes from running a sample of the topic
// through the Rewriter that the proxy uses.
package analyze

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"kproxy/internal/analyze/sample"
	"kproxy/rewrite"
)

// DefaultSampleBytes takes seconds to analyse, and covers eight partitions.
const DefaultSampleBytes = 4 << 20

// Options adjust Run. The zero value writes tables.
type Options struct {
	// SampleBytes bounds what is read of each topic, and again what is analysed
	// of that once decompressed. Zero means DefaultSampleBytes.
	SampleBytes int
	JSON        bool
	// Terminal, if not nil, gets a line of progress that is redrawn in place.
	Terminal io.Writer
}

// Run analyses the sources one by one and writes the report to out. One that
// fails does not stop the others; the error then says how many did.
func Run(ctx context.Context, out io.Writer, sources []sample.Source, o Options) error {
	var r report
	failed := 0
	for i, source := range sources {
		line := progress{terminal: o.Terminal, subject: fmt.Sprintf("%d/%d %.40s", i+1, len(sources), printable(source.Name))}
		t, err := analyzeTopic(ctx, source, cmp.Or(o.SampleBytes, DefaultSampleBytes), line)
		line.clear()
		if err != nil {
			t.Error = err.Error()
			failed++
		}
		r.Topics = append(r.Topics, t)
		if !o.JSON { // at once, since many topics take minutes
			if _, err := io.WriteString(out, topicText(&t)); err != nil {
				return err
			}
		}
	}
	r.Notes, r.Rules = caveats(r.Topics), rulesSection(r.Topics)
	if err := finish(out, &r, o.JSON); err != nil {
		return err
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d topics or files could not be analysed", failed, len(sources))
	}
	return nil
}

func finish(out io.Writer, r *report, asJSON bool) error {
	if !asJSON {
		_, err := io.WriteString(out, closingText(r))
		return err
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}

// analyzeTopic returns the topic's name and notes even with an error.
func analyzeTopic(ctx context.Context, source sample.Source, limit int, line progress) (topic, error) {
	line.show("reading")
	s, err := source.Read(ctx, limit)
	t := topic{Name: source.Name, Notes: s.Notes}
	if err != nil {
		return t, err
	}
	runs, err := t.survey(s.Runs, limit)
	if err == nil {
		err = t.measure(runs, line)
	}
	if err != nil {
		return topic{Name: t.Name, Notes: t.Notes}, err
	}
	t.recommend(source.IsTopic)
	return t, nil
}

func (t *topic) notef(format string, args ...any) {
	t.Notes = append(t.Notes, fmt.Sprintf(format, args...))
}

// hasLegacy reports whether any of the sample is in format v0 or v1.
func (t *topic) hasLegacy() bool {
	return slices.ContainsFunc(t.Stored, func(s stored) bool { return s.Format != rewrite.V2.String() })
}

// progress is one line on a terminal, or nothing.
type progress struct {
	terminal io.Writer
	subject  string
}

func (p progress) show(step string) { p.draw(p.subject + ": " + step) }

func (p progress) clear() { p.draw("") }

func (p progress) draw(text string) {
	if p.terminal != nil {
		_, _ = io.WriteString(p.terminal, "\r\x1b[K"+text) // the report matters, and this does not
	}
}
