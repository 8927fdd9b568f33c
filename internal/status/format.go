package status

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// maxName is how many characters of a name are shown.
	maxName = 80
	// absent stands for a figure that has no meaning yet.
	absent = "–"
)

// visible cuts text from outside to limit characters, and spells out those that
// would be unseen or would reorder their neighbours. Markup is the template's job.
func visible(text string, limit int) string {
	var b strings.Builder
	for shown := 0; text != ""; {
		r, n := utf8.DecodeRuneInString(text)
		piece := text[:n]
		if !strconv.IsPrint(r) || r == utf8.RuneError {
			piece = strings.Trim(strconv.Quote(piece), `"`)
		}
		if shown += utf8.RuneCountInString(piece); shown > limit {
			return b.String() + "…"
		}
		b.WriteString(piece)
		text = text[n:]
	}
	return b.String()
}

// short writes a number with three significant digits, and no exponent.
func short(n float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(n, 'e', 2, 64), 64) // it has just been formatted
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// count writes 1234567 as 1,234,567.
func count(n float64) string {
	digits := fmt.Sprintf("%.0f", n)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// size writes bytes in the decimal units that they are billed in.
func size(n float64) string {
	units := []string{"B", "kB", "MB", "GB", "TB", "PB"}
	for n >= 999.5 && len(units) > 1 {
		n, units = n/1000, units[1:]
	}
	return short(n) + " " + units[0]
}

// percent rounds a share, but never a part to nothing or to the whole.
func percent(share float64) string {
	switch p := math.Round(100 * share); {
	case p == 0 && share > 0:
		return "<1%"
	case p == 100 && share < 1:
		return ">99%"
	default:
		return fmt.Sprintf("%.0f%%", p)
	}
}

// ofCore is finer than percent, since codecs often take far under 1% of a core.
func ofCore(cores float64) string {
	if cores > 0 && cores < 0.0001 {
		return "<0.01%"
	}
	return short(math.Round(cores*1e4)/100) + "%"
}

func seconds(n float64) string {
	if n > 0 && n < 1 {
		return short(n*1000) + " ms"
	}
	return short(n) + " s"
}

func perGB(cpu, bytes float64) string {
	if cpu == 0 || bytes == 0 {
		return absent
	}
	return short(cpu/bytes*1e9) + " s"
}

func duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%d s", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h %d min", d/time.Hour, d%time.Hour/time.Minute)
	default:
		return fmt.Sprintf("%d days", d/day)
	}
}

// ago is coarse, so that a refresh seldom replaces text that someone has selected.
func ago(d time.Duration) string {
	if d < time.Minute {
		return "just now"
	}
	return duration(d) + " ago"
}
