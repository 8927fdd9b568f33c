package analyze

import (
	"fmt"
	"slices"
	"strings"

	"kproxy/codec"
)

const legend = `ratio: bytes today over bytes through kproxy.
comp, decomp: CPU seconds per GB of uncompressed batches, on this machine.
`

// topicText lays out one topic for people.
func topicText(t *topic) string {
	var b strings.Builder
	if t.Error != "" {
		b.WriteString(failureText(printable(t.Name), t))
	} else {
		fmt.Fprintf(&b, "%s: sampled %s, %s bytes, from %s\n", printable(t.Name),
			plural(t.Sample.Records, "record", "records"), grouped(t.Sample.Bytes), plural(t.Sample.Partitions, "partition", "partitions"))
	}
	for _, note := range t.Notes {
		fmt.Fprintf(&b, "  Note: %s\n", printable(note))
	}
	if t.Error == "" {
		writeStored(&b, t)
		writeOutcomes(&b, t)
		writeFormats(&b, t)
		writeWrites(&b, t)
		fmt.Fprintf(&b, "\n  Recommendation: %s.\n", t.Recommendation)
	}
	return b.String()
}

// failureText gives t's reason for having no figures as that of the subject.
func failureText(subject string, t *topic) string {
	if t.Empty {
		return subject + ": empty\n"
	}
	return subject + ": not analysed: " + printable(t.Error) + "\n"
}

func writeStored(b *strings.Builder, t *topic) {
	const row = "  %-12s %12s %10s %18s\n"
	fmt.Fprintf(b, "\n"+row, "Today", "bytes", "batches", "records per batch")
	for _, s := range t.Stored {
		fmt.Fprintf(b, row, s.Format+" "+s.Codec, grouped(s.Bytes), grouped(s.Batches), fmt.Sprintf("%.1f", float64(s.Records)/float64(s.Batches)))
	}
	if t.Sample.UncompressedBytes != t.Sample.Bytes {
		fmt.Fprintf(b, "  Uncompressed, that is %s bytes (decomp %s).\n", grouped(t.Sample.UncompressedBytes), t.perGB(t.Sample.DecompressCPUSeconds))
	}
}

func writeOutcomes(b *strings.Builder, t *topic) {
	tailing := fmt.Sprintf("Merged, tailing with max_wait: %v, at %s records/s a partition", maxWait, roughly(t.Sample.RecordsPerSecond))
	for _, table := range []struct {
		title    string
		outcomes []outcome
	}{
		{"Batch by batch", t.PerBatch},
		{fmt.Sprintf("Merged, catching up in %d MiB fetches", fetchBytes>>20), t.CatchingUp},
		{tailing, t.Tailing},
	} {
		if table.outcomes == nil {
			continue
		}
		const row = "    %-10s %12s %10s %8s %9s\n"
		fmt.Fprintf(b, "\n  %s\n"+row, table.title, "codec", "bytes", "ratio", "comp", "decomp")
		for _, o := range table.outcomes {
			fmt.Fprintf(b, row, o.label(), grouped(o.Bytes), fmt.Sprintf("%.2fx", o.Ratio), t.perGB(o.CompressCPUSeconds), t.perGB(o.DecompressCPUSeconds))
		}
	}
}

func writeFormats(b *strings.Builder, t *topic) {
	v2 := slices.IndexFunc(t.Formats, func(f formatCost) bool { return f.Format == "v2" })
	if v2 < 0 {
		return
	}
	const row = "  %-12s %12s %10s   %s\n"
	fmt.Fprintf(b, "\n"+row, "Read as", "bytes", "against v2", "codec")
	for _, f := range t.Formats {
		change := percent(float64(f.Bytes)/float64(t.Formats[v2].Bytes) - 1)
		fmt.Fprintf(b, row, f.Format, grouped(f.Bytes), fmt.Sprintf("%+d%%", change), strings.Join(f.Codecs, ", "))
	}
}

func writeWrites(b *strings.Builder, t *topic) {
	if t.Writes == nil {
		return
	}
	const row = "  %-13s %11s %10s %11s\n"
	fmt.Fprintf(b, "\n"+row, "Writes", "bytes", "batches", "of batches")
	for _, w := range t.Writes {
		fmt.Fprintf(b, row, w.Kind, grouped(w.Bytes), grouped(w.Batches), fmt.Sprintf("%.1f%%", 100*float64(w.Batches)/float64(t.Sample.Batches)))
	}
	if w := t.MergedWrites; w != nil {
		fmt.Fprintf(b, "  With writes merged%s within %v: %s, %s bytes (%.2fx).\n",
			w.into(), gatherWait, plural(w.Batches, "batch", "batches"), grouped(w.Bytes), w.Ratio)
	} else if t.Writes[0].Kind == lone {
		fmt.Fprintf(b, "  Merging would find no two small writes within %v in one partition.\n", gatherWait)
	}
	if t.Linger != nil {
		writeLinger(b, t.Linger)
	}
}

func writeLinger(b *strings.Builder, l *linger) {
	fmt.Fprintf(b, "  kproxy cannot merge the writes of %s. ", plural(l.Producers, "idempotent producer", "idempotent producers"))
	if !l.gathers() {
		fmt.Fprintf(b, "Nor would linger.ms=%d join any.\n", l.Millis)
		return
	}
	fmt.Fprintf(b, "With linger.ms=%d, their %s batches would be\n  %s, %s bytes (%.2fx), or %s bytes (%.2fx) with compression.type=zstd too.\n",
		l.Millis, grouped(l.BatchesToday), plural(l.Batches, "batch", "batches"), grouped(l.Bytes), ratio(l.BytesToday, l.Bytes), grouped(l.ZstdBytes), ratio(l.BytesToday, l.ZstdBytes))
}

// into names the codec, if there is one, after a verb.
func (w *mergedWrites) into() string {
	if w.Codec == "" || w.Codec == codec.None.String() {
		return ""
	}
	return " into " + codecLabel(w.Codec, w.Level)
}

// perGB scales the CPU that the sample took, so that topics compare.
func (t *topic) perGB(seconds float64) string {
	if seconds == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f", seconds/float64(t.Sample.UncompressedBytes)*1e9)
}

func (o outcome) label() string { return codecLabel(o.Codec, o.Level) }

func codecLabel(name string, level int) string {
	if level == 0 {
		return name
	}
	return fmt.Sprint(name, " ", level)
}
