package openapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/google/gnostic-models/compiler"
	gnostic "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"

	"breakwater.dev/breakwater/cache"
)

// The media types of the two encodings, as replies must name them.
const (
	jsonType     = "application/json"
	protobufType = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"
)

// leanForm follows the forms that a fragment is stored in.
const leanForm = formCount

// V2 is an assembled OpenAPI v2 document.
type V2 struct {
	// Conflicts describes what a fragment lost to another, beyond its own [Fragment.Repairs].
	Conflicts map[*Fragment][]string
	// ProtobufSize is the length of the protobuf form but for its short head, and is known without making that form.
	ProtobufSize int64

	forms [leanForm + 1]func() (*cache.Document, error)
}

// JSON returns the JSON form. Each form is compressed on its first use, as most clusters' clients ask for only one.
func (v *V2) JSON() (*cache.Document, error) { return v.forms[jsonForm]() }

// Protobuf returns the protobuf form.
func (v *V2) Protobuf() (*cache.Document, error) { return v.forms[protobufForm]() }

// Lean returns a protobuf form that is much cheaper to load, and from which Kubernetes' client libraries get the same
// validation verdicts, diffs and patches. It has no descriptions and one PATCH for each kind, and equal nested schemas are defined once.
func (v *V2) Lean() (*cache.Document, error) { return v.forms[leanForm]() }

// Assembler joins fragments into documents, and reuses the work of its last
// call. The zero value is ready, and it is safe for concurrent use.
type Assembler struct {
	// Fragments and Chunks, if set before the first call, share what the assembler makes with other assemblers.
	Fragments *cache.Store[Fragment]
	Chunks    *cache.Store[cache.Chunk]
	// Schedule, if set, runs each step that edits, trims or compresses, so that a caller can bound how many run at once.
	// size is the length of the step's input.
	Schedule func(size int64, step func() error) error

	mu     sync.Mutex
	roster roster
	linked linked
	// chunks holds those of the last document of each form. The maps are replaced, never changed.
	chunks [leanForm + 1]map[digest]*cache.Chunk
}

// linked is the outcome of linking the contested fragments. It stands until those change.
type linked struct {
	inputs []*Fragment
	// outputs has each input as edited, and lastly the common part.
	outputs   []*Fragment
	edited    map[digest]*Fragment
	conflicts map[*Fragment][]string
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
	heads, err := headsFor(serverVersion)
	if err != nil {
		return nil, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()

	a.roster.update(fragments, common.fragment)
	if contested := a.roster.contested(); a.linked.outputs == nil || !slices.Equal(contested, a.linked.inputs) {
		if err := a.relink(contested, common); err != nil {
			return nil, err
		}
	}
	ordered, edited := make([]*Fragment, 0, len(a.roster.ordered)+1), a.linked.outputs
	for _, m := range a.roster.ordered {
		if m.contested > 0 {
			ordered, edited = append(ordered, edited[0]), edited[1:]
		} else {
			ordered = append(ordered, m.fragment)
		}
	}
	ordered = append(ordered, edited[0])

	v2 := &V2{Conflicts: maps.Clone(a.linked.conflicts)}
	layouts := layOut(heads, ordered)
	for _, p := range layouts[protobufForm] {
		v2.ProtobufSize += p.size
	}
	for form, contentType := range [formCount]string{jsonForm: jsonType, protobufForm: protobufType} {
		a.chunks[form] = keepUsed(a.chunks[form], layouts[form])
		v2.forms[form] = sync.OnceValues(func() (*cache.Document, error) { return a.join(form, contentType, layouts[form]) })
	}
	v2.forms[leanForm] = sync.OnceValues(func() (*cache.Document, error) {
		layout, err := a.layOutLean(heads[protobufForm], ordered)
		if err != nil {
			return nil, err
		}
		return a.join(leanForm, protobufType, layout)
	})
	return v2, nil
}

func (a *Assembler) relink(contested []*Fragment, common *commonPart) error {
	result := linked{
		inputs: contested, outputs: append(slices.Clone(contested), common.fragment),
		edited: map[digest]*Fragment{}, conflicts: map[*Fragment][]string{},
	}
	for i, e := range link(contested, common) {
		f := result.outputs[i]
		if e.empty() {
			continue
		}
		if len(e.repairs) > 0 {
			result.conflicts[f] = e.repairs.lines()
		}
		key := e.key(f)
		edited := a.linked.edited[key]
		if edited == nil {
			var err error
			if edited, err = share(a, a.Fragments, key, f.Size(), func() (*Fragment, error) { return e.apply(f) }); err != nil {
				return fmt.Errorf("merging %s: %w", f.data.Name, err)
			}
		}
		result.outputs[i], result.edited[key] = edited, edited
	}
	a.linked = result
	return nil
}

// headsFor returns the start of the document in each encoding.
func headsFor(serverVersion string) (heads [formCount][]byte, err error) {
	version, _ := json.Marshal(serverVersion) // A string always encodes.
	head := `{"swagger":"2.0","info":{"title":"Kubernetes","version":` + string(version) + `},` +
		`"securityDefinitions":{"BearerToken":{"description":"Bearer Token authentication","type":"apiKey","name":"authorization","in":"header"}},` +
		`"security":[{"BearerToken":[]}],"paths":{`
	node, err := parseNode([]byte(head + "}}"))
	if err != nil {
		return heads, err
	}
	empty, err := gnostic.NewDocument(node, compiler.NewContext("$root", node, nil))
	if err != nil {
		return heads, fmt.Errorf("server version %q: %w", serverVersion, err)
	}
	heads[jsonForm] = []byte(head)
	heads[protobufForm], err = proto.MarshalOptions{Deterministic: true}.Marshal(empty)
	return heads, err
}

// layOut lists the packs of each encoding. All paths come first and then all
// definitions, because like compresses best beside like.
func layOut(heads [formCount][]byte, fragments []*Fragment) (layouts [formCount][]pack) {
	for form, head := range heads {
		layouts[form] = []pack{literalPack(head)}
	}
	after := [sectionCount]string{pathSection: `},"definitions":{`, definitionSection: `},"parameters":{`, parameterSection: `}}`}
	for section := range sectionCount {
		for i, run := range splitIntoRuns(fragments, section) {
			layouts[jsonForm] = append(layouts[jsonForm], sectionPack(run, jsonForm, i == 0))
			layouts[protobufForm] = append(layouts[protobufForm], sectionPack(run, protobufForm, false))
		}
		layouts[jsonForm] = append(layouts[jsonForm], literalPack([]byte(after[section])))
	}
	return layouts
}
