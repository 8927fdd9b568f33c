package analyze

import (
	"fmt"
	"io"
	"strings"
	"sync"
)

const (
	barWidth = 20
	// eraseLine also returns the cursor to its start.
	eraseLine = "\r\x1b[K"
)

// progress is a bar on a terminal, with the latest step beside it. It fits in 80
// columns, since a line that has wrapped cannot be redrawn.
type progress struct {
	// terminal is nil to show nothing.
	terminal io.Writer
	total    int

	mu   sync.Mutex
	done int
	step string
}

func (p *progress) show(topic, step string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.step = fmt.Sprintf("%.32s: %s", printable(topic), step)
	p.draw()
}

func (p *progress) advance() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done++
	p.draw()
}

// clear comes after all other calls have returned.
func (p *progress) clear() { p.write(eraseLine) }

func (p *progress) draw() {
	bar := strings.Repeat("#", barWidth*p.done/p.total)
	p.write(fmt.Sprintf("%s[%-*s] %d/%d %s", eraseLine, barWidth, bar, p.done, p.total, p.step))
}

func (p *progress) write(text string) {
	if p.terminal != nil {
		_, _ = io.WriteString(p.terminal, text) // the report matters, and this does not
	}
}
