package manifest

import (
	"bytes"
	"encoding/json"
	"regexp"

	yamlnode "go.yaml.in/yaml/v3"
)

// maxReparsedBytes is the largest document that is parsed whole in order to explain an
// error in a part of it. The YAML parser needs some 25 times a document's size.
const maxReparsedBytes = 4 << 20

// jsonItems returns the elements of an array, or of an object's "items". The text is valid JSON.
func jsonItems(doc document) []document {
	scanner := scanJSON(doc)
	if scanner.PeekKind() == '{' {
		_, _ = scanner.ReadToken()
		for scanner.PeekKind() == '"' {
			if name, _ := scanner.ReadToken(); name.String() == "items" {
				break
			}
			_ = scanner.SkipValue()
		}
	}
	if scanner.PeekKind() != '[' {
		return nil
	}
	_, _ = scanner.ReadToken()
	var items []document
	for scanner.PeekKind() != ']' {
		item, err := scanner.next()
		if err != nil {
			break
		}
		items = append(items, item)
	}
	return items
}

var itemsKey = regexp.MustCompile(`^["']?items["']?:\s*(#.*)?\n`)

// cutBlockItems cuts the entries out of a List as kubectl writes it, so that they can be
// parsed one at a time. Each is a sequence of one entry. rest is the document without them.
func cutBlockItems(doc document) (rest document, items []document) {
	inItems, indent := false, -1
	first, start, startLine, offset, number := 0, 0, 0, 0, doc.line
	for line := range bytes.Lines(doc.text) {
		content := bytes.TrimLeft(line, " ")
		depth, blank := len(line)-len(content), onlyBlank(content)
		isEntry := len(content) > 0 && content[0] == '-' && (len(content) == 1 || content[1] == ' ' || content[1] == '\n')
		switch {
		case !inItems:
			inItems = bytes.Contains(line[:min(len(line), 6)], []byte("items")) && itemsKey.Match(line)
		case blank || indent >= 0 && depth > indent:
		case isEntry && indent < 0:
			indent, first, start, startLine = depth, offset, offset, number
		case isEntry && depth == indent:
			items = append(items, document{doc.text[start:offset], startLine})
			start, startLine = offset, number
		case indent < 0:
			return doc, nil
		default:
			return withoutItems(doc, first, offset), append(items, document{doc.text[start:offset], startLine})
		}
		offset, number = offset+len(line), number+1
	}
	if indent < 0 {
		return doc, nil
	}
	return withoutItems(doc, first, offset), append(items, document{doc.text[start:], startLine})
}

func onlyBlank(line []byte) bool {
	content := bytes.TrimSpace(line)
	return len(content) == 0 || content[0] == '#'
}

// withoutItems keeps the line breaks of what it takes out, so that errors name the right line.
func withoutItems(doc document, from, to int) document {
	breaks := bytes.Repeat([]byte("\n"), bytes.Count(doc.text[from:to], []byte("\n")))
	return document{bytes.Join([][]byte{doc.text[:from], breaks, doc.text[to:]}, nil), doc.line}
}

// onlyEntry returns the JSON of the one entry that a result of [cutBlockItems] holds.
func (d document) onlyEntry() ([]byte, error) {
	converted, err := d.toJSON()
	if err != nil {
		return nil, err
	}
	var entries []json.RawMessage
	if json.Unmarshal(converted, &entries) != nil || len(entries) != 1 {
		return nil, lineError{d.line, "expected one item of a list"}
	}
	return entries[0], nil
}

// itemLines returns the line of each item of a List or a sequence in YAML.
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
