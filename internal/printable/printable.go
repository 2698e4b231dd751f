// Package printable makes text from a cluster, a file or a caller safe to put in
// a terminal, a log line or an HTTP header.
package printable

import (
	"strconv"
	"strings"
	"unicode"
)

// cutMark ends a text that was too long.
const cutMark = "..."

// Line returns text as one line of valid UTF-8. A character that does not print,
// such as a line break or an escape, is spelt out as in Go: \n, \x1b.
func Line(text string) string {
	var out strings.Builder
	for _, r := range text {
		out.WriteString(spell(r))
	}
	return out.String()
}

// Lines is [Line] for a message whose line breaks are meant.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}

// Short is [Line], cut after maxBytes and then ended with "...". The result
// shares no memory with text, so keeping it does not keep a large reply alive.
func Short(text string, maxBytes int) string {
	var out strings.Builder
	for _, r := range text {
		spelt := spell(r)
		if out.Len()+len(spelt) > maxBytes {
			return out.String() + cutMark
		}
		out.WriteString(spelt)
	}
	return out.String()
}

func spell(r rune) string {
	if unicode.IsPrint(r) {
		return string(r)
	}
	return strings.Trim(strconv.QuoteRuneToASCII(r), "'")
}
