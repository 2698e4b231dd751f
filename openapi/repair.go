package openapi

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// repairLog gives, for each kind of repair, the definitions and paths that needed it.
type repairLog map[string]map[string]bool

func (l *repairLog) add(repair, where string) {
	if *l == nil {
		*l = repairLog{}
	}
	if (*l)[repair] == nil {
		(*l)[repair] = map[string]bool{}
	}
	(*l)[repair][where] = true
}

func (l repairLog) lines() (lines []string) {
	for _, repair := range slices.Sorted(maps.Keys(l)) {
		places := slices.Sorted(maps.Keys(l[repair]))
		line := fmt.Sprintf("%s: %.200q", repair, places[0])
		if len(places) > 1 {
			line += fmt.Sprintf(" and %d more", len(places)-1)
		}
		lines = append(lines, line)
	}
	return lines
}

// repair mends, in place, the faults for which clients refuse a whole document.
// Each repair loosens the schema: it never makes a client reject a valid object.
func (d *draft) repair() {
	names := d.renameDefinitions()
	for _, name := range d.borrowed {
		names[name] = name
	}
	d.eachSchema(func(owner string, root *spec.Schema) {
		note := func(repair string) { d.repairs.add(repair, owner) }
		walk(root, func(s *spec.Schema) {
			s.Default = nil // The API server prunes defaults too, so this is no repair.
			dropUnsupported(s, note)
			mendReference(s, names, note)
			mendType(s, note)
		})
	})
	d.breakAliasLoops()
	d.separateKinds()
}

// Clients look a reference up without unescaping it, so a name must need no escape.
var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// renameDefinitions returns the name to use for each name that a reference may hold.
func (d *draft) renameDefinitions() map[string]string {
	names := make(map[string]string, len(d.definitions))
	// Thousands of names may share a base, so each search goes on from the last.
	tried := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(d.definitions)) {
		if name != "" && !unsafeInName.MatchString(name) {
			names[name] = name
			continue
		}
		base, safe := unsafeInName.ReplaceAllString(name, "."), ""
		for taken := true; taken || safe == ""; _, taken = d.definitions[safe] {
			tried[base]++
			safe = numbered(base, tried[base])
		}
		d.definitions[safe] = d.definitions[name]
		delete(d.definitions, name)
		names[name] = safe
		d.repairs.add("renamed a definition whose name clients cannot refer to", name)
	}
	return names
}

// numbered gives name, name_v2, name_v3 and so on, as the API server does.
func numbered(name string, n int) string {
	if n == 1 {
		return name
	}
	return fmt.Sprintf("%s_v%d", name, n)
}

func dropUnsupported(s *spec.Schema, note func(string)) {
	if s.OneOf != nil || s.AnyOf != nil || s.Not != nil {
		note("dropped oneOf, anyOf or not, which OpenAPI v2 cannot carry")
	}
	s.OneOf, s.AnyOf, s.Not = nil, nil, nil
	// The rest is valid in v3 or JSON Schema, and no Kubernetes client reads it from v2.
	s.Nullable, s.ID, s.Schema, s.ExtraProps = false, "", "", nil
	s.PatternProperties, s.Dependencies, s.AdditionalItems, s.Definitions = nil, nil, nil, nil
	if s.ExternalDocs != nil && s.ExternalDocs.URL == "" {
		s.ExternalDocs = nil
	}
}

func mendReference(s *spec.Schema, names map[string]string, note func(string)) {
	if !hasReference(s) {
		return
	}
	written := target(s.Ref)
	name, found := names[strings.NewReplacer("~1", "/", "~0", "~").Replace(written)]
	if !found {
		name, found = names[written]
	}
	if !found {
		s.Ref = spec.Ref{}
		note("opened a reference to a missing definition")
		return
	}
	s.Ref = spec.MustCreateRef(v2Prefix + name)
	if len(s.Type) > 0 || len(s.Properties) > 0 {
		s.Type, s.Properties = nil, nil
		note("dropped the type or properties beside a reference")
	}
}

func mendType(s *spec.Schema, note func(string)) {
	known := []string{"object", "array", "string", "integer", "number", "boolean"}
	if len(s.Type) > 1 || len(s.Type) == 1 && !slices.Contains(known, s.Type[0]) {
		s.Type, s.Properties = nil, nil
		note("dropped an unknown or ambiguous type")
	}
	if s.Items != nil && s.Items.Schema == nil {
		s.Items = nil
	}
	if s.Type.Contains("array") && s.Items == nil {
		s.Items = &spec.SchemaOrArray{Schema: &spec.Schema{}}
		note("gave open items to an array that had none")
	}
}

// breakAliasLoops opens a definition that is only a reference, in the end to
// itself. The parsers accept it, and kubectl's validation then never returns.
func (d *draft) breakAliasLoops() {
	visitedFrom := map[string]string{}
	for _, start := range slices.Sorted(maps.Keys(d.definitions)) {
		name := start
		for name != "" && visitedFrom[name] == "" {
			visitedFrom[name] = start
			name = target(d.definitions[name].Ref)
		}
		if name != "" && visitedFrom[name] == start {
			definition := d.definitions[name]
			definition.Ref = spec.Ref{}
			d.definitions[name] = definition
			d.repairs.add("opened a definition that refers only to itself", name)
		}
	}
}

// separateKinds leaves each kind to one definition, for preference one that is named after it.
func (d *draft) separateKinds() {
	names := slices.Sorted(maps.Keys(d.definitions))
	claims := make(map[string][]schema.GroupVersionKind, len(names))
	owners := map[schema.GroupVersionKind]string{}
	for _, name := range names {
		definition := d.definitions[name]
		claims[name] = kindsOf(&definition)
		for _, kind := range claims[name] {
			owner, owned := owners[kind]
			if suffix := "." + kind.Kind; !owned || strings.HasSuffix(name, suffix) && !strings.HasSuffix(owner, suffix) {
				owners[kind] = name
			}
		}
	}
	for name, claimed := range claims {
		kept := slices.DeleteFunc(slices.Clone(claimed), func(kind schema.GroupVersionKind) bool { return owners[kind] != name })
		if len(kept) < len(claimed) {
			definition := d.definitions[name]
			setKinds(&definition, kept)
			d.definitions[name] = definition
			d.repairs.add("took a kind from the second definition that claimed it", name)
		}
	}
}
