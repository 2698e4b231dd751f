package openapi

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	gnostic "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"

	"breakwater.dev/breakwater/cache"
)

// The media types of the two forms, as replies must name them.
const (
	jsonType     = "application/json"
	protobufType = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"
)

// V2 is an assembled OpenAPI v2 document.
type V2 struct {
	// Conflicts describes what a fragment lost to another, beyond its own [Fragment.Repairs].
	Conflicts map[*Fragment][]string

	forms [formCount]func() (*cache.Document, error)
}

// JSON returns the JSON form. Each form is compressed on its first use, as most clusters' clients ask for only one.
func (v *V2) JSON() (*cache.Document, error) { return v.forms[jsonForm]() }

// Protobuf returns the protobuf form.
func (v *V2) Protobuf() (*cache.Document, error) { return v.forms[protobufForm]() }

// Assembler joins fragments into documents, and reuses the work of its last
// call. The zero value is ready, and it is safe for concurrent use.
type Assembler struct {
	// Fragments and Chunks, if set before the first call, share what the assembler makes with other assemblers.
	Fragments Store[*Fragment]
	Chunks    Store[cache.Chunk]

	mu     sync.Mutex
	edited map[digest]*Fragment
	// chunks holds those of the last document of each form. The maps are replaced, never changed.
	chunks [formCount]map[digest]cache.Chunk
}

// Assemble returns the document for an API server of the given version. The
// result does not depend on the order of fragments or on earlier calls.
//
// Where two fragments define one name differently, the later gets a suffix; a
// path or a kind stays with the earlier. Built-in sources come first, then CRDs, then the rest.
// Only a built-in source can take a kind from the source of that kind's group/version.
func (a *Assembler) Assemble(serverVersion string, fragments []*Fragment) (*V2, error) {
	common, err := crdCommon()
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()

	ordered := slices.SortedFunc(slices.Values(fragments), func(a, b *Fragment) int {
		if order := cmp.Or(cmp.Compare(a.data.Rank, b.data.Rank), cmp.Compare(a.data.Name, b.data.Name)); order != 0 {
			return order
		}
		return bytes.Compare(a.data.Sections[definitionSection].Digest[:], b.data.Sections[definitionSection].Digest[:])
	})
	all := link(ordered, common)
	ordered = append(ordered, common.fragment)

	v2 := &V2{Conflicts: map[*Fragment][]string{}}
	edited := map[digest]*Fragment{}
	for i, f := range ordered {
		e := &all[i]
		if e.empty() {
			continue
		}
		if len(e.repairs) > 0 {
			v2.Conflicts[f] = e.repairs.lines()
		}
		key := e.key(f)
		if ordered[i] = a.edited[key]; ordered[i] == nil {
			if ordered[i], err = share(a.Fragments, key, func() (*Fragment, error) { return e.apply(f) }); err != nil {
				return nil, fmt.Errorf("merging %s: %w", f.data.Name, err)
			}
		}
		edited[key] = ordered[i]
	}
	a.edited = edited
	if a.Fragments != nil {
		a.Fragments.Retain(edited)
	}

	layouts, err := layOut(serverVersion, ordered)
	if err != nil {
		return nil, err
	}
	for form, contentType := range [formCount]string{jsonForm: jsonType, protobufForm: protobufType} {
		a.chunks[form] = keepUsed(a.chunks[form], layouts[form])
		v2.forms[form] = sync.OnceValues(func() (*cache.Document, error) { return a.join(form, contentType, layouts[form]) })
	}
	a.retainChunks()
	return v2, nil
}

// layOut lists the packs of each form. All paths come first and then all
// definitions, because like compresses best beside like.
func layOut(serverVersion string, fragments []*Fragment) (layouts [formCount][]pack, err error) {
	version, _ := json.Marshal(serverVersion) // A string always encodes.
	head := `{"swagger":"2.0","info":{"title":"Kubernetes","version":` + string(version) + `},` +
		`"securityDefinitions":{"BearerToken":{"description":"Bearer Token authentication","type":"apiKey","name":"authorization","in":"header"}},` +
		`"security":[{"BearerToken":[]}],"paths":{`
	empty, err := gnostic.ParseDocument([]byte(head + "}}"))
	if err != nil {
		return layouts, fmt.Errorf("server version %q: %w", serverVersion, err)
	}
	protobufHead, err := proto.MarshalOptions{Deterministic: true}.Marshal(empty)
	if err != nil {
		return layouts, err
	}

	layouts[jsonForm] = []pack{literalPack([]byte(head))}
	layouts[protobufForm] = []pack{literalPack(protobufHead)}
	after := [sectionCount]string{pathSection: `},"definitions":{`, definitionSection: `},"parameters":{`, parameterSection: `}}`}
	for section := range sectionCount {
		for i, run := range splitIntoRuns(fragments, section) {
			layouts[jsonForm] = append(layouts[jsonForm], sectionPack(run, jsonForm, i == 0))
			layouts[protobufForm] = append(layouts[protobufForm], sectionPack(run, protobufForm, false))
		}
		layouts[jsonForm] = append(layouts[jsonForm], literalPack([]byte(after[section])))
	}
	return layouts, nil
}

// keepUsed is for a form that no one asks for, whose old chunks would otherwise stay for good.
func keepUsed(chunks map[digest]cache.Chunk, layout []pack) map[digest]cache.Chunk {
	used := make(map[digest]cache.Chunk, len(layout))
	for _, p := range layout {
		if chunk, found := chunks[p.key]; found {
			used[p.key] = chunk
		}
	}
	return used
}

func (a *Assembler) join(form int, contentType string, layout []pack) (*cache.Document, error) {
	a.mu.Lock()
	known := a.chunks[form]
	a.mu.Unlock()
	ordered, err := compressPacks(layout, known, a.Chunks)
	if err != nil {
		return nil, err
	}
	chunks := make(map[digest]cache.Chunk, len(layout))
	for i, p := range layout {
		chunks[p.key] = ordered[i]
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.chunks[form] = chunks
	a.retainChunks()
	return cache.NewDocument(contentType, ordered...), nil
}

// allChunks and retainChunks need the lock.
func (a *Assembler) allChunks() map[digest]cache.Chunk {
	chunks := map[digest]cache.Chunk{}
	for _, ofForm := range a.chunks {
		maps.Copy(chunks, ofForm)
	}
	return chunks
}

func (a *Assembler) retainChunks() {
	if a.Chunks != nil {
		a.Chunks.Retain(a.allChunks())
	}
}

// MarshalBinary returns the compressed chunks of the last document, so that
// another process can assemble the same fragments without compressing them.
func (a *Assembler) MarshalBinary() ([]byte, error) {
	a.mu.Lock()
	chunks := a.allChunks()
	a.mu.Unlock()
	var out bytes.Buffer
	err := gob.NewEncoder(&out).Encode(chunks)
	return out.Bytes(), err
}

// UnmarshalBinary takes up the result of MarshalBinary.
func (a *Assembler) UnmarshalBinary(data []byte) error {
	var chunks map[digest]cache.Chunk
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&chunks); err != nil {
		return fmt.Errorf("decoding compressed chunks: %w", err)
	}
	for key, chunk := range chunks {
		chunks[key], _ = share(a.Chunks, key, func() (cache.Chunk, error) { return chunk, nil })
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for form := range a.chunks {
		a.chunks[form] = chunks
	}
	return nil
}
