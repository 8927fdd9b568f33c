package logging

import (
	"fmt"
	"log/slog"
	"strings"
)

// A long value keeps both ends, since an error's cause comes last.
const (
	headBytes = 1536
	tailBytes = 512
)

// shorten cuts a value that is too long: a client's id alone can be 32 KiB.
func shorten(_ []string, a slog.Attr) slog.Attr {
	if kind := a.Value.Kind(); kind != slog.KindString && kind != slog.KindAny {
		return a
	}
	text := a.Value.String()
	cut := len(text) - headBytes - tailBytes
	if cut <= 0 || hasStack(a) {
		return a
	}
	// The cuts may fall inside a character.
	return slog.String(a.Key, strings.ToValidUTF8(fmt.Sprintf("%s[%d bytes cut]%s", text[:headBytes], cut, text[headBytes+cut:]), "\ufffd"))
}

// hasStack finds a panic's stack, all of which is needed. Errors quote a
// client's text, so that cannot pass for one.
func hasStack(a slog.Attr) bool {
	err, ok := a.Value.Any().(error)
	return a.Key == "stack" || ok && strings.Contains(err.Error(), "\ngoroutine ")
}
