package openapi

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// edits are what a fragment must give up, or take on, to share a document with others.
type edits struct {
	// dropped holds the entries that an earlier fragment supplies.
	dropped [sectionCount]map[string]bool
	renamed map[string]string
	// kinds holds the new kinds of definitions, under their old names.
	kinds map[string][]schema.GroupVersionKind
	// repairs are the edits that a healthy source does not need.
	repairs repairLog
}

func set[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

func (e *edits) empty() bool {
	return len(e.renamed)+len(e.kinds)+len(e.dropped[pathSection])+len(e.dropped[definitionSection])+len(e.dropped[parameterSection]) == 0
}

// key identifies the result of applying e to f.
func (e *edits) key(f *Fragment) (key digest) {
	hash := sha256.New()
	for i := range f.data.Sections {
		hash.Write(f.data.Sections[i].Digest[:])
	}
	fmt.Fprintf(hash, "%q %v %q %q", f.data.Name, e.dropped, e.renamed, e.kinds) // fmt sorts maps.
	return digest(hash.Sum(nil))
}

// linker gives each name and each kind to the first fragment that claims it.
type linker struct {
	taken       [sectionCount]map[string]bool
	definitions map[string]claim
	kinds       map[schema.GroupVersionKind]bool
}

// claim is a definition in the document, and the edits of the fragment that supplies it.
type claim struct {
	entry *entry
	edits *edits
}

// link returns the edits for each of fragments, which are in order of precedence, and last for common.
func link(fragments []*Fragment, common *commonPart) []edits {
	l := linker{
		definitions: make(map[string]claim, 2*len(fragments)),
		kinds:       make(map[schema.GroupVersionKind]bool, 2*len(fragments)),
	}
	l.taken[pathSection], l.taken[parameterSection] = make(map[string]bool, 4*len(fragments)), map[string]bool{}
	all := make([]edits, len(fragments)+1)
	for i, f := range fragments {
		l.claimNames(f, pathSection, &all[i])
		l.claimNames(f, parameterSection, &all[i])
		l.claimDefinitions(f, &all[i])
	}
	last := &all[len(fragments)]
	l.claimNames(common.fragment, parameterSection, last)
	l.supplyMissing(common, last)
	return all
}

func (l *linker) claimNames(f *Fragment, section int, e *edits) {
	entries := f.data.Sections[section].Entries
	for i := range entries {
		if l.taken[section][entries[i].Name] {
			set(&e.dropped[section], entries[i].Name, true)
		}
		l.taken[section][entries[i].Name] = true
	}
}

func (l *linker) claimDefinitions(f *Fragment, e *edits) {
	entries := f.data.Sections[definitionSection].Entries
	for i := range entries {
		definition := &entries[i]
		name := freeName(definition.Name, func(candidate string) bool {
			if candidate != definition.Name && hasEntry(entries, candidate) {
				return false
			}
			earlier, taken := l.definitions[candidate]
			return !taken || earlier.entry.Shape == definition.Shape
		})
		if name != definition.Name {
			set(&e.renamed, definition.Name, name)
		}

		free := l.claimKinds(definition.Kinds)
		if earlier, taken := l.definitions[name]; taken {
			set(&e.dropped[definitionSection], definition.Name, true)
			earlier.addKinds(free)
			continue
		}
		l.definitions[name] = claim{entry: definition, edits: e}
		if len(free) < len(definition.Kinds) {
			set(&e.kinds, definition.Name, free)
			// A copy of DeleteOptions or Scale from another Kubernetes release is normal.
			if !isMachinery(name) && !strings.HasPrefix(name, "io.k8s.api.autoscaling.") {
				e.repairs.add("took a kind that another source defines from a definition", definition.Name)
			}
		}
	}
}

func hasEntry(sorted []entry, name string) bool {
	_, found := slices.BinarySearchFunc(sorted, name, func(e entry, name string) int { return cmp.Compare(e.Name, name) })
	return found
}

// claimKinds returns those of kinds that were still free.
func (l *linker) claimKinds(kinds []schema.GroupVersionKind) (free []schema.GroupVersionKind) {
	for _, kind := range kinds {
		if !l.kinds[kind] {
			l.kinds[kind] = true
			free = append(free, kind)
		}
	}
	return free
}

// addKinds unites the kinds of equal definitions, such as each server's DeleteOptions.
func (c claim) addKinds(added []schema.GroupVersionKind) {
	if len(added) == 0 {
		return
	}
	kinds, edited := c.edits.kinds[c.entry.Name]
	if !edited {
		kinds = c.entry.Kinds
	}
	kinds = slices.Concat(kinds, added)
	slices.SortFunc(kinds, func(a, b schema.GroupVersionKind) int {
		return cmp.Compare(a.Group+"/"+a.Version+"/"+a.Kind, b.Group+"/"+b.Version+"/"+b.Kind)
	})
	set(&c.edits.kinds, c.entry.Name, kinds)
}

// supplyMissing keeps only those compiled-in definitions that CRDs need and the cluster did not supply.
func (l *linker) supplyMissing(common *commonPart, e *edits) {
	needed := map[string]bool{}
	for queue := slices.Clone(common.roots); len(queue) > 0; queue = queue[1:] {
		if _, supplied := l.definitions[queue[0]]; !supplied && !needed[queue[0]] {
			needed[queue[0]] = true
			queue = append(queue, common.references[queue[0]]...)
		}
	}
	for _, definition := range common.fragment.data.Sections[definitionSection].Entries {
		if !needed[definition.Name] {
			set(&e.dropped[definitionSection], definition.Name, true)
		} else if free := l.claimKinds(definition.Kinds); len(free) < len(definition.Kinds) {
			set(&e.kinds, definition.Name, free)
		}
	}
}

// apply returns f as edited. Only the entries that change are encoded again.
func (e *edits) apply(f *Fragment) (*Fragment, error) {
	var replacements []string
	for _, name := range slices.Sorted(maps.Keys(e.renamed)) {
		replacements = append(replacements, encodedReference(name), encodedReference(e.renamed[name]))
	}
	references := strings.NewReplacer(replacements...)

	edited := &Fragment{data: fragmentData{Name: f.data.Name, Rank: f.data.Rank}}
	for section := range sectionCount {
		items, err := f.data.Sections[section].items()
		if err != nil {
			return nil, err
		}
		items = slices.DeleteFunc(items, func(it item) bool { return e.dropped[section][it.Name] })
		for i, it := range items {
			original := it.encoded[jsonForm][len(jsonKey(it.Name)):]
			name, value := it.Name, original
			if section == definitionSection {
				name = cmp.Or(e.renamed[name], name)
				if kinds, changed := e.kinds[it.Name]; changed {
					if len(it.Kinds) > 0 {
						value = withoutKinds(value)
					}
					value = withKinds(value, kinds)
				}
			}
			if len(replacements) > 0 {
				value = []byte(references.Replace(string(value)))
			}
			if name != it.Name || !bytes.Equal(value, original) {
				if items[i], err = encodeItem(section, name, value); err != nil {
					return nil, err
				}
			}
		}
		edited.data.Sections[section] = newSection(items)
	}
	return edited, nil
}
