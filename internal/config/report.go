package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Problem is one thing that is wrong with a configuration.
type Problem struct {
	file    string // empty for flags
	line    int
	message string
}

// String returns "FILE:LINE: message", or the message alone if it is about a flag.
func (p Problem) String() string {
	if p.file == "" {
		return p.message
	}
	return fmt.Sprintf("%s:%d: %s", p.file, p.line, p.message)
}

// A report gathers problems, so that one run shows them all.
type report struct {
	file     string // empty for flags
	errors   []Problem
	warnings []Problem
}

func (r *report) errorAt(line int, message string) {
	r.errors = append(r.errors, Problem{r.file, line, message})
}

func (r *report) warnAt(line int, message string) {
	r.warnings = append(r.warnings, Problem{r.file, line, message})
}

// name returns what the user calls a key.
func (r *report) name(path string) string {
	if r.file == "" {
		for _, f := range flagKeys {
			if f.path == path {
				return "--" + f.name
			}
		}
	}
	return strings.TrimPrefix(path, rulePath+".")
}

func (r *report) err() error {
	var errs []error
	for _, p := range inFileOrder(r.errors) {
		errs = append(errs, errors.New(p.String()))
	}
	return errors.Join(errs...)
}

// inFileOrder sorts problems and drops repeats, which come from an anchor that is used twice.
func inFileOrder(problems []Problem) []Problem {
	seen := make(map[Problem]bool)
	problems = slices.DeleteFunc(problems, func(p Problem) bool {
		repeat := seen[p]
		seen[p] = true
		return repeat
	})
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.line, b.line) })
	return problems
}
