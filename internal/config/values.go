package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"kproxy/internal/valid"
)

// An enum is a closed set of values, in any case.
type enum[T any] []choice[T]

type choice[T any] struct {
	name  string
	value T
	// aliases work as the name does, but are not offered.
	aliases []string
}

func (e enum[T]) parse(text string) (T, error) {
	var names []string
	lower := strings.ToLower(text)
	for _, c := range e {
		if c.name == lower || slices.Contains(c.aliases, lower) {
			return c.value, nil
		}
		names = append(names, c.name)
	}
	var zero T
	message := fmt.Sprintf("%q is not one of %s", text, strings.Join(names, ", "))
	if meant := nearest(text, names); meant != "" {
		return zero, fmt.Errorf("%s; did you mean %q?", message, meant)
	}
	return zero, errors.New(message)
}

var booleans = enum[bool]{
	{"true", true, []string{"yes", "y", "on", "1"}},
	{"false", false, []string{"no", "n", "off", "0"}},
}

func parseNegatedBool(text string) (bool, error) {
	value, err := booleans.parse(text)
	return !value, err
}

func parseText(text string) (string, error) { return text, nil }

// quantity matches a number and its unit. It has exponents because Helm writes
// large integers that way.
var quantity = regexp.MustCompile(`^([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-z]*)$`)

func parseQuantity(text string) (number float64, unit string, ok bool) {
	m := quantity.FindStringSubmatch(strings.ToLower(text))
	if m == nil {
		return 0, "", false
	}
	number, err := strconv.ParseFloat(strings.ReplaceAll(m[1], "_", ""), 64)
	return number, m[2], err == nil
}

// groupedDigits is ten thousand to some readers and ten to others.
var groupedDigits = regexp.MustCompile(`^\d{1,3}([.,]\d{3})+$`)

func integer[T int | int32](least, most T) parser[T] {
	return checkedInteger[T](func(n float64) error { return valid.Within(n, int64(least), int64(most)) })
}

func checkedInteger[T int | int32](check func(float64) error) parser[T] {
	return func(text string) (T, error) {
		number, unit, ok := parseQuantity(text)
		if !ok || unit != "" || number != math.Trunc(number) || groupedDigits.MatchString(text) {
			return 0, fmt.Errorf("%q is not a whole number in plain digits", text)
		}
		return T(number), about(text, check(number))
	}
}

var (
	parsePort   = checkedInteger[int](valid.Port)
	parseNodeID = checkedInteger[int32](valid.NodeID)
)

func parseClusterID(text string) (string, error) { return text, about(text, valid.ClusterID(text)) }

// about puts a value before what package valid says of it.
func about(text string, err error) error {
	if err != nil {
		return fmt.Errorf("%q %w", text, err)
	}
	return nil
}

// parseCores also takes Kubernetes' thousandths, as in 500m.
func parseCores(text string) (float64, error) {
	number, unit, ok := parseQuantity(text)
	switch {
	case !ok || unit != "" && unit != "m":
		return 0, fmt.Errorf("%q is not a number of cores; write it as 2, 0.5 or 500m", text)
	case unit == "m":
		number /= 1000
	}
	return number, about(text, valid.Cores(number))
}

func parsePercent(text string) (*float64, error) {
	number, unit, ok := parseQuantity(strings.TrimSpace(strings.TrimSuffix(text, "%")))
	if !ok || unit != "" {
		return nil, fmt.Errorf("%q is not a percentage; write it as 5 or 0.5", text)
	}
	return &number, nil
}

// sizeUnits are keyed without their final b.
var sizeUnits = map[string]float64{
	"":  1,
	"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12,
	"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

func size[T int | int64](most T) parser[T] {
	return func(text string) (T, error) {
		number, unit, ok := parseQuantity(text)
		scale, known := sizeUnits[strings.TrimSuffix(unit, "b")]
		bytes := math.Round(number * scale)
		switch {
		case !ok || !known || groupedDigits.MatchString(text):
			return 0, fmt.Errorf("%q is not a size; write it as 512MiB, 1.5GB or 1048576", text)
		case scale == 1 && number != bytes:
			return 0, fmt.Errorf("%q is not a whole number of bytes; is its unit missing?", text)
		case bytes > float64(most):
			return 0, fmt.Errorf("%q is too large; the most is %d bytes", text, most)
		}
		return T(bytes), about(text, valid.Limit(bytes))
	}
}

// spelledUnits shortens units to Go's. Longer spellings come first, so that they win.
var spelledUnits = strings.NewReplacer(
	" ", "",
	"milliseconds", "ms", "millisecond", "ms", "millis", "ms",
	"seconds", "s", "second", "s", "secs", "s", "sec", "s",
	"minutes", "m", "minute", "m", "mins", "m", "min", "m",
	"hours", "h", "hour", "h",
)

func parseDuration(text string) (time.Duration, error) {
	if number, unit, ok := parseQuantity(text); ok && unit == "" && number > 0 {
		return 0, fmt.Errorf("%q has no unit; did you mean %ss or %sms?", text, text, text)
	}
	d, err := time.ParseDuration(spelledUnits.Replace(strings.ToLower(text)))
	switch {
	case err != nil:
		return 0, fmt.Errorf("%q is not a duration; write it as 200ms, 30s or 1m30s", text)
	case d < 0:
		return 0, fmt.Errorf("%q is negative", text)
	}
	return d, nil
}

func parsePositiveDuration(text string) (time.Duration, error) {
	d, err := parseDuration(text)
	if err != nil {
		return 0, err
	}
	return d, about(text, valid.Limit(float64(d)))
}
