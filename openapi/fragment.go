package openapi

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/s2"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Fragment is one source's part of the v2 document. It is immutable.
type Fragment struct {
	data fragmentData
	// lean is made from data on first use.
	lean     atomic.Pointer[leanPart]
	trimming sync.Mutex
}

// fragmentData is stored in snapshots with encoding/gob, which matches fields by name.
type fragmentData struct {
	// Name orders fragments in the document, so that similar ones compress together.
	Name     string
	Rank     rank
	Sections [sectionCount]section
	Repairs  []string
}

// rank decides who keeps a name or a kind that two fragments claim: the lower one.
type rank int

const (
	builtInRank rank = iota
	crdRank
	extensionRank
)

// The sections of a v2 document that fragments add to.
const (
	pathSection = iota
	definitionSection
	parameterSection
	sectionCount
)

// The encodings of a document.
const (
	jsonForm = iota
	protobufForm
	formCount
)

type digest = [sha256.Size]byte

// section holds its entries' encodings end to end, lightly compressed: they
// are read again only when a neighbouring fragment changes.
type section struct {
	Entries []entry
	Encoded [formCount][]byte
	Digest  digest
}

// entry is one path, definition or shared parameter.
type entry struct {
	Name   string
	Length [formCount]int
	// Shape identifies a definition's content apart from its kinds.
	Shape digest
	Kinds []schema.GroupVersionKind
}

// item is an entry with its encodings. The JSON is `,"name":{…}`; the protobuf
// is a whole document with this one entry, since concatenated messages merge.
type item struct {
	entry
	encoded [formCount][]byte
}

func newSection(items []item) section {
	var s section
	var joined [formCount][]byte
	for _, it := range items {
		for form, encoded := range it.encoded {
			it.Length[form] = len(encoded)
			joined[form] = append(joined[form], encoded...)
		}
		s.Entries = append(s.Entries, it.entry)
	}
	for form, content := range joined {
		s.Encoded[form] = bytes.Clone(s2.EncodeBetter(nil, content)) // The clone sheds spare capacity.
	}
	s.Digest = sha256.Sum256(joined[jsonForm])
	return s
}

func (s *section) size(form int) (n int) {
	for i := range s.Entries {
		n += s.Entries[i].Length[form]
	}
	return n
}

func (s *section) content(form int) ([]byte, error) {
	content, err := s2.Decode(nil, s.Encoded[form])
	if err == nil && len(content) != s.size(form) {
		err = s2.ErrCorrupt
	}
	return content, err
}

func (s *section) items() ([]item, error) {
	items := make([]item, len(s.Entries))
	for form := range formCount {
		content, err := s.content(form)
		if err != nil {
			return nil, err
		}
		for i, e := range s.Entries {
			items[i].entry = e
			items[i].encoded[form], content = slices.Clip(content[:e.Length[form]]), content[e.Length[form]:]
		}
	}
	return items, nil
}

// groupVersion reads the name, which is apis/GROUP/VERSION, or a CRD's GROUP/PLURAL/VERSION. It is empty for any other.
func (f *Fragment) groupVersion() schema.GroupVersion {
	switch segments := strings.Split(f.data.Name, "/"); {
	case len(segments) != 3:
		return schema.GroupVersion{}
	case segments[0] == "apis":
		return schema.GroupVersion{Group: segments[1], Version: segments[2]}
	default:
		return schema.GroupVersion{Group: segments[0], Version: segments[2]}
	}
}

// Size returns the length of the fragment as JSON.
func (f *Fragment) Size() int64 {
	var n int
	for i := range f.data.Sections {
		n += f.data.Sections[i].size(jsonForm)
	}
	return int64(n)
}

// Repairs describes what was wrong with the source, one line for each kind of fault.
func (f *Fragment) Repairs() []string { return slices.Clone(f.data.Repairs) }

// MarshalBinary implements [encoding.BinaryMarshaler]. Later releases read the result.
func (f *Fragment) MarshalBinary() ([]byte, error) {
	var out bytes.Buffer
	err := gob.NewEncoder(&out).Encode(&f.data)
	return out.Bytes(), err
}

// UnmarshalBinary implements [encoding.BinaryUnmarshaler]. It does not validate
// the schema again, so data must come from MarshalBinary.
func (f *Fragment) UnmarshalBinary(data []byte) error {
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&f.data); err != nil {
		return fmt.Errorf("decoding a fragment: %w", err)
	}
	return nil
}
