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
	// reserved holds each kind's definition in the source that serves it, which no other source may displace.
	reserved map[schema.GroupVersionKind]*entry
}

// claim is a definition in the document, and the edits of the fragment that supplies it.
type claim struct {
	entry *entry
	edits *edits
	// variant is its entry in variantsIn.
	variant digest
}

// link returns the edits for each of fragments, which are in order of precedence, and last for common.
func link(fragments []*Fragment, common *commonPart) []edits {
	l := linker{
		definitions: make(map[string]claim, 2*len(fragments)),
		kinds:       make(map[schema.GroupVersionKind]bool, 2*len(fragments)),
		reserved:    ownKinds(fragments),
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
	entries, variants := f.data.Sections[definitionSection].Entries, l.variantsIn(f)
	for i := range entries {
		definition := &entries[i]
		name := l.nameFor(definition, entries, variants[definition.Name])
		if name != definition.Name {
			set(&e.renamed, definition.Name, name)
		}

		free := l.claimKinds(f, definition)
		if earlier, taken := l.definitions[name]; taken {
			set(&e.dropped[definitionSection], definition.Name, true)
			earlier.addKinds(free)
			continue
		}
		l.definitions[name] = claim{entry: definition, edits: e, variant: variants[definition.Name]}
		if len(free) < len(definition.Kinds) {
			set(&e.kinds, definition.Name, free)
			// A copy of DeleteOptions or Scale from another Kubernetes release is normal, and so is a true copy.
			if !isMachinery(name) && !strings.HasPrefix(name, "io.k8s.api.autoscaling.") && !l.copiesOwners(definition, free) {
				e.repairs.add("took a kind that another source defines from a definition", definition.Name)
			}
		}
	}
}

// copiesOwners reports whether each kind that a definition did not get is reserved for an equal one.
func (l *linker) copiesOwners(definition *entry, got []schema.GroupVersionKind) bool {
	return !slices.ContainsFunc(definition.Kinds, func(kind schema.GroupVersionKind) bool {
		own := l.reserved[kind]
		return !slices.Contains(got, kind) && (own == nil || own == definition || own.Shape != definition.Shape)
	})
}

// nameFor returns the first name that is free, or that an equal definition has.
func (l *linker) nameFor(definition *entry, siblings []entry, variant digest) string {
	for n := 1; ; n++ {
		name := numbered(definition.Name, n)
		if n > 1 && hasEntry(siblings, name) {
			continue
		}
		if earlier, taken := l.definitions[name]; !taken || earlier.variant == variant && earlier.entry.Shape == definition.Shape {
			return name
		}
	}
}

// variantsIn marks the definitions that refer, at any remove, to one that differs from an earlier one of its name.
// Their text may equal another's while their meaning does not. The mark is equal for equal differences.
// Kubernetes' own types are left out: they differ a little with each release, and the API server merges them by their text.
func (l *linker) variantsIn(f *Fragment) map[string]digest {
	section := &f.data.Sections[definitionSection]
	var queue []string
	var differences []byte
	for i := range section.Entries {
		e := &section.Entries[i]
		if earlier, taken := l.definitions[e.Name]; taken && earlier.entry.Shape != e.Shape && !strings.HasPrefix(e.Name, "io.k8s.") {
			queue, differences = append(queue, e.Name), append(append(differences, e.Name...), e.Shape[:]...)
		}
	}
	if len(queue) == 0 {
		return nil
	}
	items, _ := section.items() // The renames make apply read them too, and it reports a failure.
	users := map[string][]string{}
	for _, it := range items {
		for _, used := range referencesIn(it.encoded[jsonForm]) {
			users[used] = append(users[used], it.Name)
		}
	}
	variants, mark := map[string]digest{}, sha256.Sum256(differences)
	for ; len(queue) > 0; queue = queue[1:] {
		for _, user := range users[queue[0]] {
			if variants[user] != mark {
				variants[user] = mark
				queue = append(queue, user)
			}
		}
	}
	return variants
}

func hasEntry(sorted []entry, name string) bool {
	_, found := slices.BinarySearchFunc(sorted, name, func(e entry, name string) int { return cmp.Compare(e.Name, name) })
	return found
}

// ownKinds finds each kind's definition in the first fragment of that kind's group/version.
func ownKinds(fragments []*Fragment) map[schema.GroupVersionKind]*entry {
	own := make(map[schema.GroupVersionKind]*entry, 2*len(fragments))
	for _, f := range fragments {
		entries, gv := f.data.Sections[definitionSection].Entries, f.groupVersion()
		for i := range entries {
			for _, kind := range entries[i].Kinds {
				if kind.GroupVersion() == gv && own[kind] == nil {
					own[kind] = &entries[i]
				}
			}
		}
	}
	return own
}

// claimKinds returns those of a definition's kinds that it may have.
func (l *linker) claimKinds(f *Fragment, definition *entry) (free []schema.GroupVersionKind) {
	for _, kind := range definition.Kinds {
		own := l.reserved[kind]
		if !l.kinds[kind] && (f.data.Rank == builtInRank || own == nil || own == definition) {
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
		} else if free := l.claimKinds(common.fragment, &definition); len(free) < len(definition.Kinds) {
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
