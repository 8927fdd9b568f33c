package analyze

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"kproxy/internal/analyze/sample"
)

const (
	// shownTopics keep the ranking, its total and the cores within 24 lines.
	shownTopics = 12
	// widestName is the most that the first column grows to. A longer name pushes its own row aside.
	widestName = 40
	// nominalRate, in bytes per second, stands in where no rate of writes is known.
	nominalRate = 10e6
)

// reportText lays out the report for people. The rules come last, to be cut off and pasted.
func reportText(r *report, details bool) string {
	var paragraphs []string
	if r.Total.Analysed > 0 {
		paragraphs = append(paragraphs, rankingText(r, details), coresText(r.Total.Load), keyText(r.Total.Size, details))
	}
	if details {
		for _, t := range ranked(r.Topics) {
			paragraphs = append(paragraphs, topicText(&t))
		}
		if r.Total.Analysed > 0 {
			paragraphs = append(paragraphs, legend)
		}
	} else {
		paragraphs = append(paragraphs, doubtsText(r.Topics)+failuresText(r.Topics))
	}
	if r.Notes != nil {
		paragraphs = append(paragraphs, strings.Join(r.Notes, "\n")+"\n")
	}
	if r.Rules != "" {
		paragraphs = append(paragraphs, "To paste into the configuration, if the brokers and consumers can read these codecs:\n", r.Rules)
	}
	return strings.Join(slices.DeleteFunc(paragraphs, func(p string) bool { return p == "" }), "\n")
}

// ranked puts first the topics that save most, on disk and in one read together.
// Those that were not analysed come last.
func ranked(topics []topic) []topic {
	return slices.SortedStableFunc(slices.Values(topics), func(a, b topic) int {
		return cmp.Or(
			cmp.Compare(a.Error, b.Error),
			cmp.Compare(b.Saving.DiskBytes+b.Saving.ReadBytes, a.Saving.DiskBytes+a.Saving.ReadBytes),
			cmp.Compare(b.Size.DiskBytes, a.Size.DiskBytes))
	})
}

// A rank is one line of the ranking.
type rank struct {
	name string
	weight
	remark string
}

func rankingText(r *report, details bool) string {
	shown := ranked(r.Topics)[:r.Total.Analysed]
	var rest []topic
	if !details && len(shown) > shownTopics+1 {
		shown, rest = shown[:shownTopics], shown[shownTopics:]
	}
	var ranks []rank
	for _, t := range shown {
		ranks = append(ranks, rank{printable(t.Name), t.weight, t.briefly()})
	}
	if rest != nil {
		ruled := namesOf(rest, func(t topic) bool { return t.Rule != "" })
		ranks = append(ranks, rank{grouped(len(rest)) + " more", totalOf(rest).weight, "rules below for " + grouped(len(ruled)) + " of them"})
	}
	if len(r.Topics) > 1 {
		ranks = append(ranks, rank{"Total", r.Total.weight, r.Total.counts()})
	}

	width := len("Topic")
	for _, r := range ranks {
		width = max(width, min(utf8.RuneCountInString(r.name), widestName))
	}
	const row = "%-*s %9s %14s %14s  %s\n"
	var b strings.Builder
	fmt.Fprintf(&b, row, width, "Topic", "on disk", "disk saved", "read saved", "Recommendation")
	for _, r := range ranks {
		onDisk := inUnits(r.Size.DiskBytes)
		if r.Size.Estimated {
			onDisk = "~" + onDisk
		}
		fmt.Fprintf(&b, row, width, r.name, onDisk, partOf(r.Saving.DiskBytes, r.Size.DiskBytes), partOf(r.Saving.ReadBytes, r.Size.Bytes), r.remark)
	}
	return b.String()
}

// briefly is the recommendation without its figures.
func (t *topic) briefly() string {
	text := cmp.Or(t.advice.brief, leaveIt)
	if t.forced != nil {
		text += " (compression.type=" + t.CompressionType + ")"
	}
	return text
}

func (t total) counts() string {
	text := plural(t.Analysed, "topic", "topics")
	if t.Empty > 0 {
		text += ", and " + grouped(t.Empty) + " empty"
	}
	if t.Failed > 0 {
		text += ", and " + grouped(t.Failed) + " not analysed"
	}
	return text
}

func partOf(part, whole int64) string {
	if part == 0 {
		return "-"
	}
	return fmt.Sprintf("%s %3d%%", inUnits(part), percent(float64(part)/float64(whole)))
}

func coresText(l load) string {
	writes := fmt.Sprintf("the %s/s that are written (a mean over up to %.0f hours)", inUnits(int64(l.BytesPerSecond)), sample.RateWindow.Hours())
	write, read := l.WriteCores, l.ReadCores
	if l.BytesPerSecond < 1 {
		writes = fmt.Sprintf("each %s/s of such writes (no recent rate is known)", inUnits(nominalRate))
		write, read = l.coresAt(nominalRate)
	}
	return fmt.Sprintf("kproxy would need %s cores for %s,\nand %s more for each consumer group that reads it all. Allow at least twice that.\n",
		inCores(write), writes, inCores(read))
}

func inCores(cores float64) string {
	if cores < 0.01 {
		return "under 0.01"
	}
	return "about " + roughly(cores)
}

// keyText explains the ranking's columns.
func keyText(s size, details bool) string {
	text := "disk: on all replicas. read: by one consumer group, from the start.\n"
	if s.Replicas == 0 {
		text = "disk: the files that were given, without other replicas. read: by one consumer group, from the start.\n"
	}
	if s.Estimated {
		text += "~: estimated from offsets, since the brokers did not tell the size. That takes Describe on the cluster.\n"
	}
	if !details {
		text += "--details lists every topic, with its notes and its tables.\n"
	}
	return text
}

// doubtsText stands in for those of the topics' notes that must not go unseen.
func doubtsText(topics []topic) string {
	var b strings.Builder
	for _, doubt := range []struct {
		text string
		of   func(topic) bool
	}{
		{"compression.type is set, so the brokers would undo any other codec", func(t topic) bool { return t.forced != nil }},
		{"compression.type is not known; unless it is producer, the brokers undo a produce rule's codec",
			func(t topic) bool { return t.Error == "" && t.CompressionType == "" }},
		{"some partitions, files or batches could not be read", func(t topic) bool { return t.flawed }},
	} {
		if names := namesOf(ranked(topics), doubt.of); names != nil {
			fmt.Fprintf(&b, "%s: %s.\n", someOf(names), doubt.text)
		}
	}
	return b.String()
}

// failuresText has a line for each cause, since one may strike hundreds of topics.
func failuresText(topics []topic) string {
	var b strings.Builder
	told := map[string]bool{}
	for _, t := range topics {
		if t.Error != "" && !told[t.Error] {
			told[t.Error] = true
			b.WriteString(failureText(someOf(namesOf(topics, func(other topic) bool { return other.Error == t.Error })), &t))
		}
	}
	return b.String()
}

func namesOf(topics []topic, matches func(topic) bool) (names []string) {
	for _, t := range topics {
		if matches(t) {
			names = append(names, printable(t.Name))
		}
	}
	return names
}
