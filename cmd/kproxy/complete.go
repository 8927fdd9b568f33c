package main

import (
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"

	"kproxy/codec"
)

// completeRequest is the hidden command that the completion scripts call. Its
// arguments are the words after "kproxy", up to the one at the cursor, with
// that one split in two if it is --flag=value. The answer is the line ":files",
// or a line for each candidate: the word, a tab, and its meaning.
const completeRequest = "__complete"

// A completion is what may stand in one place of a command line.
type completion struct {
	files      bool
	candidates []candidate
}

type candidate struct{ word, meaning string }

// flagValues goes by the placeholder in a flag's usage text, or by its name where that is not enough.
func flagValues(name, placeholder string) completion {
	switch {
	case placeholder == "FILE":
		return completion{files: true}
	case placeholder == "CODEC":
		return completion{candidates: plain(codecWords()...)}
	case name == "produce-merge":
		return completion{candidates: plain("none", "non_idempotent")}
	case name == "fetch-merge":
		return completion{candidates: plain("none", "same_producer", "all")}
	default:
		return completion{}
	}
}

func codecWords() []string {
	words := []string{"keep"}
	for _, c := range codec.All() {
		words = append(words, c.String())
	}
	return append(words, "auto")
}

func plain(words ...string) []candidate {
	candidates := make([]candidate, len(words))
	for i, word := range words {
		candidates[i].word = word
	}
	return candidates
}

func printCompletion(w io.Writer, words []string) error {
	if len(words) == 0 {
		words = []string{""}
	}
	current := words[len(words)-1]
	found := complete(words[:len(words)-1], current)
	var answer strings.Builder
	if found.files {
		answer.WriteString(":files\n")
	}
	for _, c := range found.candidates {
		if strings.HasPrefix(c.word, current) {
			fmt.Fprintf(&answer, "%s\t%s\n", c.word, c.meaning)
		}
	}
	_, err := io.WriteString(w, answer.String())
	return err
}

func complete(before []string, current string) (found completion) {
	if len(before) == 0 || slices.Equal(before, []string{"help"}) {
		for _, c := range subcommands() {
			found.candidates = append(found.candidates, candidate{c.name, c.brief})
		}
		return found
	}
	c, ok := findSubcommand(before[0])
	if !ok {
		return found
	}
	set, _ := c.flags()
	if previous := before[len(before)-1]; strings.HasPrefix(previous, "-") {
		if f := set.Lookup(strings.TrimLeft(previous, "-")); f != nil {
			if placeholder, _ := flag.UnquoteUsage(f); placeholder != "" { // A switch has none.
				return flagValues(f.Name, placeholder)
			}
		}
	}
	if c.operands != nil && !strings.HasPrefix(current, "-") {
		return *c.operands
	}
	set.VisitAll(func(f *flag.Flag) {
		_, text := flag.UnquoteUsage(f)
		found.candidates = append(found.candidates, candidate{"--" + f.Name, text})
	})
	found.candidates = append(found.candidates, candidate{"--help", "show the flags and examples"})
	return found
}
