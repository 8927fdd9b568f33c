//go:build e2e

package bench

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// series has one figure for each round.
type series []float64

func (s series) quantile(q float64) float64 {
	sorted, at := slices.Sorted(slices.Values(s)), q*float64(len(s)-1)
	return (sorted[int(math.Floor(at))] + sorted[int(math.Ceil(at))]) / 2
}

func (s series) median() float64 { return s.quantile(0.5) }

func (s series) minus(other series) series {
	s = slices.Clone(s)
	for i := range s {
		s[i] -= other[i]
	}
	return s
}

// over divides round by round, so that the machine's drift cancels.
func (s series) over(other series) series {
	s = slices.Clone(s)
	for i := range s {
		s[i] /= other[i]
	}
	return s
}

func (s series) spread(unit string) string {
	return fmt.Sprintf("%s%s (%s-%s)", figure(s.median()), unit, figure(slices.Min(s)), figure(slices.Max(s)))
}

// figure keeps about three digits.
func figure(x float64) string {
	switch {
	case math.Abs(x) >= 100:
		return strconv.FormatFloat(x, 'f', 0, 64)
	case math.Abs(x) >= 10:
		return strconv.FormatFloat(x, 'f', 1, 64)
	default:
		return strconv.FormatFloat(x, 'f', 2, 64)
	}
}

// noTarget marks a line that only informs.
const noTarget = 0

type table struct{ lines strings.Builder }

func (t *table) add(cells ...string) { fmt.Fprintf(&t.lines, "| %s |\n", strings.Join(cells, " | ")) }

func (t *table) String() string {
	return "| Row | Measure | kproxy | Against | Its figure | Ratio | Target | Result |\n|---|---|---|---|---|---|---|---|\n" + t.lines.String()
}

// compare adds a line whose median ratio should be at most the target.
func (r *run) compare(measure string, ours series, rival string, theirs series, target float64) {
	ratios := ours.over(theirs)
	ratio := ratios.spread("x")
	goal, result := judge(ratios.median(), target, "x")
	// Differences can drown in noise, and a negative ratio would meet any target.
	if slices.Min(theirs) <= 0 || ours.median() <= 0 {
		result = "too noisy"
	}
	r.table.add(r.name, measure, figure(ours.median()), rival, figure(theirs.median()), ratio, goal, result)
}

// keep adds a line whose median ratio should be at least the target.
func (r *run) keep(measure string, ours series, rival string, theirs series, target float64) {
	r.atLeast(measure, ours, rival, theirs, ours.over(theirs), "x", target)
}

// save adds a line on which kproxy's figure should be smaller by the target's factor, or more.
func (r *run) save(measure string, ours series, rival string, theirs series, target float64) {
	r.atLeast(measure, ours, rival, theirs, theirs.over(ours), "x less", target)
}

func (r *run) atLeast(measure string, ours series, rival string, theirs, ratios series, unit string, target float64) {
	var goal, result string
	if target != noTarget {
		goal, result = fmt.Sprintf("at least %g%s", target, unit), verdict(ratios.median() >= target)
	}
	r.table.add(r.name, measure, figure(ours.median()), rival, figure(theirs.median()), ratios.spread(unit), goal, result)
}

// state adds a line whose median should be at most the target.
func (r *run) state(measure string, ours series, target float64) {
	goal, result := judge(ours.median(), target, "")
	r.table.add(r.name, measure, ours.spread(""), "", "", "", goal, result)
}

func judge(got, target float64, unit string) (goal, result string) {
	if target == noTarget {
		return "", ""
	}
	return fmt.Sprintf("at most %g%s", target, unit), verdict(got <= target)
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}
