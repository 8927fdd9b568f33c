package main

import (
	"fmt"
	"strings"
)

// series selects a metric on the chosen instances.
func series(name string, matchers ...string) string {
	return name + "{" + strings.Join(append([]string{`job=~"$job"`, `instance=~"$instance"`}, matchers...), ", ") + "}"
}

// A measure turns a counter into a figure. Each is taken before any sum, so that restarts do no harm.
type measure func(name string, matchers ...string) string

func rate(name string, matchers ...string) string {
	return "rate(" + series(name, matchers...) + "[$__rate_interval])"
}

// meanRate is the rate over the dashboard's whole range.
func meanRate(name string, matchers ...string) string {
	return "rate(" + series(name, matchers...) + "[$__range])"
}

// total is the growth over the dashboard's whole range.
func total(name string, matchers ...string) string {
	return "increase(" + series(name, matchers...) + "[$__range])"
}

// wholeRange is total for a graph: the same at every step.
func wholeRange(name string, matchers ...string) string {
	return "increase(" + series(name, matchers...) + "[$__range] @ end())"
}

func sum(expr string) string { return "sum(" + expr + ")" }

func sumBy(labels, expr string) string {
	if labels == "" {
		return sum(expr)
	}
	return fmt.Sprintf("sum by (%s) (%s)", labels, expr)
}

// occurring is a counter's rate by labels, without those that stay at zero and would fill the legend.
func occurring(labels, name string) string {
	return sumBy(labels, rate(name)) + " and " + sumBy(labels, wholeRange(name)) + " > 0"
}

// divide gives nothing, not NaN or infinity, while the divisor is zero.
func divide(dividend, divisor string) string {
	return fmt.Sprintf("(%s) / (%s > 0)", dividend, divisor)
}

// p99 gives nothing, not NaN, while nothing is observed.
func p99(labels, histogram string, matchers ...string) string {
	return fmt.Sprintf("histogram_quantile(0.99, %s) >= 0", sumBy("le, "+labels, rate(histogram+"_bucket", matchers...)))
}

// seen has a series for each kproxy that ran during the dashboard's range.
var seen = "last_over_time(" + series("kproxy_build_info") + "[$__range])"

// orZero makes a missing total zero, unless kproxy itself is missing.
func orZero(expr string) string { return fmt.Sprintf("(%s or 0 * count(%s))", expr, seen) }

// ours drops other programs that share kproxy's job from a series that they all have.
func ours(expr string) string { return expr + " and on (job, instance) " + seen }
