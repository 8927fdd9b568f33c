package status

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// The size of a chart's viewBox in page.html.
const chartWidth, chartHeight = 600, 100

// chart is rates over time. Its labels are not in the SVG, so that they keep
// their size when it stretches.
type chart struct {
	Title string
	// Empty, if set, says why there is nothing to draw.
	Empty             string
	Top, Middle, Span string
	Lines             []line
}

type line struct {
	Name, Class string
	// Now is the latest rate.
	Now string
	// Points and Area are in SVG's syntax.
	Points, Area string
}

// counter is what one line is the rate of.
type counter struct {
	name, class string
	read        func(sample) float64
}

func charts(samples []sample) []chart {
	perSecond := func(n float64) string { return size(n) + "/s" }
	var cpu []counter
	for i, name := range codecs {
		cpu = append(cpu, counter{name, name, func(s sample) float64 { return s.cpu[i] }})
	}
	return []chart{
		draw("Produced", "No write has been accepted", samples, perSecond, []counter{
			{"from clients", "in", func(s sample) float64 { return s.produce.in }},
			{"to brokers", "out", func(s sample) float64 { return s.produce.out }},
		}),
		draw("Fetched", "Nothing has been fetched", samples, perSecond, []counter{
			{"from brokers", "in", func(s sample) float64 { return s.fetch.in }},
			{"to clients", "out", func(s sample) float64 { return s.fetch.out }},
		}),
		draw("CPU per codec, of one core", "No codec has run", samples, ofCore, cpu),
	}
}

func draw(title, idle string, samples []sample, format func(float64) string, counters []counter) chart {
	if len(samples) < 2 {
		return chart{Title: title, Empty: "kproxy has just started, and has yet to measure this."}
	}
	first, last := samples[0], samples[len(samples)-1]
	rate := func(c counter, i int) float64 {
		return (c.read(samples[i]) - c.read(samples[i-1])) / samples[i].at.Sub(samples[i-1].at).Seconds()
	}
	peak := 0.0
	for _, c := range counters {
		for i := 1; i < len(samples); i++ {
			peak = max(peak, rate(c, i))
		}
	}
	// A young instance's chart grows by whole minutes, so that it is not a sliver.
	span := (last.at.Sub(first.at) - sampleEvery/2).Truncate(time.Minute) + time.Minute
	if peak == 0 {
		return chart{Title: title, Empty: idle + " in the last " + duration(span) + "."}
	}

	top := roundUp(peak)
	out := chart{Title: title, Top: format(top), Middle: format(top / 2), Span: duration(span)}
	x := func(s sample) float64 { return chartWidth * max(0, 1-float64(last.at.Sub(s.at))/float64(span)) }
	for _, c := range counters {
		if c.read(last) == c.read(first) {
			continue
		}
		var points strings.Builder
		for i, s := range samples { // the first has no rate, and takes that of the interval that it begins
			fmt.Fprintf(&points, "%.1f,%.1f ", x(s), chartHeight*(1-rate(c, max(i, 1))/top))
		}
		out.Lines = append(out.Lines, line{
			Name: c.name, Class: c.class, Now: format(rate(c, len(samples)-1)), Points: points.String(),
			Area: fmt.Sprintf("%s%d,%d %.1f,%[3]d", points.String(), chartWidth, chartHeight, x(first)),
		})
	}
	return out
}

// roundUp returns a round number for the top of an axis, whose half is round too.
func roundUp(n float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(n)))
	for _, step := range []float64{1, 1.5, 2, 3, 4, 5, 6, 8} {
		if n <= step*unit {
			return step * unit
		}
	}
	return 10 * unit
}
