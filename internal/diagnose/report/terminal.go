package report

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"breakwater.dev/breakwater/internal/diagnose"
)

// maxWidth keeps prose readable on a wide terminal.
const maxWidth = 110

// style is what a destination can show. A width of zero means no wrapping.
type style struct {
	colour bool
	width  int
}

// colour is an ANSI graphic rendition.
type colour string

const (
	bold   colour = "1"
	dim    colour = "2"
	red    colour = "1;31"
	green  colour = "32"
	yellow colour = "1;33"
	blue   colour = "1;34"
	cyan   colour = "36"
)

func styleFor(out io.Writer) style {
	file, ok := out.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return style{}
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil || width <= 0 {
		width = 80
	}
	return style{colour: os.Getenv("NO_COLOR") == "", width: min(width, maxWidth)}
}

func (s style) paint(c colour, text string) string {
	if !s.colour {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

// Progress keeps one line on a terminal that says what is still being read.
type Progress struct {
	mu      sync.Mutex
	pending []string
	counts  map[string]string
	stop    func()
}

// StartProgress shows nothing unless out is a terminal.
func StartProgress(out io.Writer) *Progress {
	progress := &Progress{stop: func() {}, counts: map[string]string{}}
	if width := styleFor(out).width; width > 0 {
		done := make(chan struct{})
		var drawing sync.WaitGroup
		drawing.Go(func() { progress.draw(out, width, done) })
		progress.stop = func() { close(done); drawing.Wait() }
	}
	return progress
}

// Update notes that the read of an input has started, or is done.
func (p *Progress) Update(input diagnose.Input, done bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending = slices.DeleteFunc(p.pending, func(name string) bool { return name == string(input) })
	if !done {
		p.pending = append(p.pending, string(input))
	}
}

// Count notes how many parts of an input have been read.
func (p *Progress) Count(input diagnose.Input, done, total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts[string(input)] = fmt.Sprintf(" (%d of %d)", done, total)
}

// Stop erases the line.
func (p *Progress) Stop() { p.stop() }

func (p *Progress) draw(out io.Writer, width int, done <-chan struct{}) {
	const eraseLine = "\r\x1b[K"
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for start := time.Now(); ; {
		select {
		case <-done:
			fmt.Fprint(out, eraseLine)
			return
		case <-ticker.C:
		}
		p.mu.Lock()
		doing := "Connecting"
		if len(p.pending) > 0 {
			var parts []string
			for _, name := range slices.Backward(p.pending) {
				parts = append(parts, name+p.counts[name])
			}
			doing = "Checking " + strings.Join(parts, ", ")
		}
		p.mu.Unlock()
		line := fmt.Sprintf("%4.1fs %s", time.Since(start).Seconds(), doing)
		fmt.Fprint(out, eraseLine, line[:min(len(line), width-1)])
	}
}
