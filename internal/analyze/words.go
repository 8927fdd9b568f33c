package analyze

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// printable quotes text that a terminal would act on, or hide.
func printable(text string) string {
	if text == "" || !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

func plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return grouped(n) + " " + many
}

// roughly keeps two digits of a small number, and the whole part of any other.
func roughly(n float64) string {
	if n < 10 {
		return strconv.FormatFloat(n, 'g', 2, 64)
	}
	return grouped(int(n + 0.5))
}

// grouped writes 1234567 as 1,234,567.
func grouped(n int) string { return humanize.Comma(int64(n)) }

// inUnits writes 1234567 as 1.23 MB, the units that bytes are billed in.
func inUnits(bytes int64) string {
	if bytes < 1000 {
		return fmt.Sprintf("%d B", bytes)
	}
	return humanize.BytesN(uint64(bytes), 3)
}

// percent is a whole number, since a float can round to -0.
func percent(share float64) int { return int(math.Round(100 * share)) }

// someOf lists the first few names, and counts the rest.
func someOf(names []string) string {
	const few = 3
	if len(names) <= few {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %s more", strings.Join(names[:few], ", "), grouped(len(names)-few))
}
