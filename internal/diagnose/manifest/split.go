package manifest

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"sigs.k8s.io/yaml"
)

const byteOrderMark = "\uFEFF"

// document is a part of a file's text, and no copy of it: a file may have hundreds of megabytes.
type document struct {
	text []byte
	// line is the number of the line on which text starts.
	line int
}

// part returns the text between two offsets.
func (d document) part(from, to int) document {
	return document{d.text[from:to], d.line + bytes.Count(d.text[:from], []byte("\n"))}
}

// eachDocument cuts a file at the same lines as kubectl does.
func eachDocument(text []byte, visit func(document) error) error {
	start, startLine, offset, number := -1, 0, 0, 0
	for line := range bytes.Lines(text) {
		number++
		end := offset + len(line)
		if rest, ok := cutMarker(line); ok {
			if start >= 0 {
				if err := visit(document{text[start:offset], startLine}); err != nil {
					return err
				}
			}
			start, line = -1, rest
		}
		if content := bytes.TrimSpace(line); start < 0 && len(content) > 0 && content[0] != '#' && line[0] != '%' {
			start, startLine = end-len(line), number
		}
		offset = end
	}
	if start < 0 {
		return nil
	}
	return visit(document{text[start:], startLine})
}

// cutMarker recognises the start or end of a document, and returns what follows it.
func cutMarker(line []byte) ([]byte, bool) {
	if !bytes.HasPrefix(line, []byte("---")) && !bytes.HasPrefix(line, []byte("...")) {
		return nil, false
	}
	rest := line[3:]
	return rest, len(rest) == 0 || strings.ContainsRune(" \t\n#", rune(rest[0]))
}

// normalize gives text Unix line ends, in place.
func normalize(text []byte) ([]byte, error) {
	out, number := text[:0], 0
	for line := range bytes.Lines(text) {
		// Joining files with cat leaves their marks in the middle.
		line = bytes.TrimPrefix(line, []byte(byteOrderMark))
		if bytes.IndexByte(line, '\r') >= 0 {
			line = bytes.ReplaceAll(bytes.ReplaceAll(line, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
		}
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, lineError{number + 1, "not UTF-8 text; save the file as UTF-8"}
		}
		number += bytes.Count(line, []byte("\n"))
		out = append(out, line...)
	}
	return out, nil
}

// jsonScanner finds the values in a text, and copies none.
type jsonScanner struct {
	*jsontext.Decoder
	// rest starts at offset. It saves counting the same lines again.
	rest   document
	offset int
}

func scanJSON(doc document) *jsonScanner {
	return &jsonScanner{Decoder: jsontext.NewDecoder(bytes.NewBuffer(doc.text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)), rest: doc}
}

func (s *jsonScanner) next() (document, error) {
	value, err := s.ReadValue()
	if err != nil {
		return document{}, err
	}
	start := int(s.InputOffset()) - len(value)
	s.rest, s.offset = s.rest.part(start-s.offset, len(s.rest.text)), start
	return s.rest.part(0, len(value)), nil
}

// jsonValues returns the values of a document that is JSON, and nothing for one that is YAML.
func jsonValues(doc document) ([]document, error) {
	if first := bytes.TrimSpace(doc.text)[0]; first != '{' && first != '[' {
		return nil, nil
	}
	var values []document
	for scanner := scanJSON(doc); ; {
		value, err := scanner.next()
		if err == nil {
			values = append(values, value)
			continue
		}
		if errors.Is(err, io.EOF) || len(values) == 1 && onlyComments(bytes.TrimSpace(doc.text)[len(values[0].text):]) {
			return values, nil
		}
		at := len(bytes.TrimRight(doc.text, " \t\n"))
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			at, err = min(at, int(syntax.ByteOffset)), syntax.Err
		}
		invalid := lineError{doc.part(at, at).line, "invalid JSON: " + err.Error()}
		// A YAML parser would read the first of several JSON values and drop the rest.
		if len(values) > 0 {
			return nil, invalid
		}
		// YAML's flow style starts in the same way. A template has its own advice.
		if len(doc.text) <= maxReparsedBytes {
			if _, err := yaml.YAMLToJSON(doc.text); err == nil || bytes.Contains(doc.text, []byte("{{")) {
				return nil, nil
			}
		} else if !bytes.HasPrefix(bytes.TrimLeft(doc.text, " \t\n{["), []byte(`"`)) {
			return nil, nil
		}
		return nil, invalid
	}
}

var notComment = regexp.MustCompile(`(?m)^\s*[^#\s]`)

func onlyComments(text []byte) bool { return !notComment.Match(text) }

// toJSON converts a YAML document.
func (d document) toJSON() ([]byte, error) {
	converted, err := yaml.YAMLToJSON(d.text)
	if err != nil {
		return nil, yamlError(err, d.text, d.line)
	}
	return converted, nil
}

// repeatedObject catches two objects with no "---" between them, where YAML
// would silently keep only the second.
func repeatedObject(text []byte, line int) error {
	seen := false
	for content := range bytes.Lines(text) {
		if bytes.HasPrefix(content, []byte("kind:")) {
			if seen {
				return lineError{line, `a second "kind" in one document; put "---" between objects`}
			}
			seen = true
		}
		line++
	}
	return nil
}

func yamlError(err error, text []byte, line int) error {
	problem := strings.TrimPrefix(err.Error(), "yaml: ")
	if match := regexp.MustCompile(`(?s)^line (\d+): (.*)`).FindStringSubmatch(problem); match != nil {
		offset, _ := strconv.Atoi(match[1])
		line, problem = line+offset-1, match[2]
	} else {
		// Errors without a line quote the value that they stumbled on.
		if end := strings.IndexAny(problem, "'`:"); end >= 0 {
			problem = strings.TrimSpace(problem[:end])
		}
		problem += " in the document that starts here"
	}
	switch {
	case bytes.HasPrefix(text, []byte("```")):
		problem += "; remove the Markdown fence"
	case bytes.Contains(text, []byte("{{")):
		problem += "; if this is a template, render it first"
	case bytes.Contains(text, []byte(":\u00a0")):
		problem += "; a colon is followed by a no-break space"
	case bytes.Contains(text, []byte("\n\t")):
		problem += "; indent with spaces, not tabs"
	}
	return lineError{line, "invalid YAML: " + problem}
}
