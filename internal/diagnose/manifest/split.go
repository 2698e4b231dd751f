package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	yamlnode "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/yaml"
)

const byteOrderMark = "\uFEFF"

// document is one value of a file, as JSON.
type document struct {
	json []byte
	// line is where its content starts, and text is its source from there on.
	line int
	text []byte
}

// split cuts a file into documents, at the same lines as kubectl does.
func split(raw []byte) ([]document, error) {
	text, err := normalize(raw)
	if err != nil {
		return nil, err
	}
	var documents []document
	var pending []byte
	start, number := 0, 0
	flush := func() error {
		if len(pending) == 0 {
			return nil
		}
		parsed, err := parse(pending, start)
		documents, pending = append(documents, parsed...), nil
		return err
	}
	for line := range bytes.Lines(text) {
		number++
		// Joining files with cat leaves their marks in the middle.
		line = bytes.TrimPrefix(line, []byte(byteOrderMark))
		if rest, ok := cutMarker(line); ok {
			if err := flush(); err != nil {
				return nil, err
			}
			line = rest
		}
		if len(pending) == 0 {
			if content := bytes.TrimSpace(line); len(content) == 0 || content[0] == '#' || line[0] == '%' {
				continue
			}
			start = number
		}
		pending = append(pending, line...)
	}
	err = flush()
	return documents, err
}

// cutMarker recognises the start or end of a document, and returns what follows it.
func cutMarker(line []byte) ([]byte, bool) {
	if !bytes.HasPrefix(line, []byte("---")) && !bytes.HasPrefix(line, []byte("...")) {
		return nil, false
	}
	rest := line[3:]
	return rest, len(rest) == 0 || strings.ContainsRune(" \t\n#", rune(rest[0]))
}

// normalize returns UTF-8 with Unix line ends. PowerShell's ">" writes UTF-16.
func normalize(raw []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, lineError{1, "cannot decode the text: " + err.Error()}
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(text) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, lineError{number, "not UTF-8 text; save the file as UTF-8"}
		}
	}
	return text, nil
}

func parse(text []byte, line int) ([]document, error) {
	var jsonErr error
	if first := bytes.TrimSpace(text)[0]; first == '{' || first == '[' {
		var documents []document
		documents, jsonErr = parseJSON(text, line)
		if jsonErr == nil || onlyCommentsFollow(documents, text) {
			return documents, nil
		}
		// A YAML parser would read the first of several JSON values and drop the rest.
		if len(documents) > 0 {
			return nil, jsonErr
		}
	}
	converted, err := yaml.YAMLToJSON(text)
	if err == nil {
		return []document{{converted, line, text}}, repeatedObject(text, line)
	}
	if jsonErr != nil && !bytes.Contains(text, []byte("{{")) {
		return nil, jsonErr
	}
	return nil, yamlError(err, text, line)
}

func onlyCommentsFollow(documents []document, text []byte) bool {
	return len(documents) == 1 && !regexp.MustCompile(`(?m)^\s*[^#\s]`).Match(bytes.TrimSpace(text)[len(documents[0].json):])
}

func parseJSON(text []byte, line int) ([]document, error) {
	var documents []document
	decoder := json.NewDecoder(bytes.NewReader(text))
	counted := 0
	lineAt := func(offset int) int {
		line += bytes.Count(text[counted:offset], []byte("\n"))
		counted = offset
		return line
	}
	for {
		var value json.RawMessage
		err := decoder.Decode(&value)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			// The decoder's offsets skip the space between values, so measure again.
			offset := len(bytes.TrimRight(text, " \t\n"))
			start := int(decoder.InputOffset())
			if syntax := new(json.SyntaxError); errors.As(json.Unmarshal(text[start:], &value), &syntax) {
				offset = min(offset, start+int(syntax.Offset))
			}
			return documents, lineError{lineAt(max(offset, counted)), "invalid JSON: " + err.Error()}
		}
		documents = append(documents, document{value, lineAt(int(decoder.InputOffset()) - len(value)), value})
	}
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
	if bytes.Contains(text, []byte("{{")) {
		problem += "; if this is a template, render it first"
	}
	return lineError{line, "invalid YAML: " + problem}
}

// itemLines returns the line of each item of a List or an array. It returns nil
// for the rare JSON that is not also YAML.
func (d document) itemLines() []int {
	var root yamlnode.Node
	if yamlnode.Unmarshal(d.text, &root) != nil || len(root.Content) == 0 {
		return nil
	}
	items := root.Content[0]
	if list := items; list.Kind == yamlnode.MappingNode {
		for i := 0; i+1 < len(list.Content); i += 2 {
			if list.Content[i].Value == "items" {
				items = list.Content[i+1]
			}
		}
	}
	var lines []int
	for _, item := range items.Content {
		lines = append(lines, d.line+item.Line-1)
	}
	return lines
}
