package printable

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestForms(t *testing.T) {
	const text = "caf\u00e9\x1b[2J\r\n\u202e\xff"
	for _, c := range []struct{ got, want string }{
		{Line(text), "caf\u00e9\\x1b[2J\\r\\n\\u202e\ufffd"},
		{Lines(text), "caf\u00e9\\x1b[2J\\r\n\\u202e\ufffd"},
		{Short(text, 4), "caf..."},
		{Short(text, 8), "caf\u00e9..."},
		{Short("fits", 4), "fits"},
	} {
		if c.got != c.want {
			t.Errorf("want %q, got %q", c.want, c.got)
		}
	}
}

func FuzzShort(f *testing.F) {
	f.Add("a\x00\n\xc3\u200b", uint8(9))
	f.Fuzz(func(t *testing.T, text string, limit uint8) {
		got := Short(text, int(limit))
		if !utf8.ValidString(got) || len(got) > int(limit)+len(cutMark) || strings.ContainsFunc(got, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("got %q", got)
		}
	})
}
