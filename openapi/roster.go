package openapi

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
)

// member is a fragment of the document that an assembler joined last.
type member struct {
	fragment *Fragment
	id       uint32
	// contested counts its claims that another member makes too. With none it needs no edits, and causes none.
	contested int
	// seen is the number of the last update that listed it.
	seen uint64
}

// roster follows a document's fragments from one assembly to the next. Nearly
// every CRD shares no name with any other source, and so need not be linked.
type roster struct {
	ordered    []*member
	byFragment map[*Fragment]*member
	byID       map[uint32]*member
	// claims is keyed by a hash of a name or a kind. A collision only links a fragment needlessly.
	claims  map[uint64]claimants
	seed    maphash.Seed
	updates uint64
	lastID  uint32
}

// claimants holds the XOR of its members' IDs, which is the ID itself when there is only one.
type claimants struct{ count, ids uint32 }

// update makes fragments the members, in order of precedence. It reads only those that come or go.
func (r *roster) update(fragments []*Fragment, common *Fragment) {
	if r.claims == nil {
		*r = roster{byFragment: map[*Fragment]*member{}, byID: map[uint32]*member{}, claims: map[uint64]claimants{}, seed: maphash.MakeSeed()}
		r.add(common) // It contests its names, and has no place in the order.
	}
	r.updates++
	var added []*member
	for _, f := range fragments {
		m := r.byFragment[f]
		if m == nil {
			m = r.add(f)
			added = append(added, m)
		}
		m.seen = r.updates
	}
	r.ordered = slices.DeleteFunc(r.ordered, func(m *member) bool {
		if m.seen != r.updates {
			r.remove(m)
		}
		return m.seen != r.updates
	})
	slices.SortFunc(added, byPrecedence)
	for _, m := range added {
		at, _ := slices.BinarySearchFunc(r.ordered, m, byPrecedence)
		r.ordered = slices.Insert(r.ordered, at, m)
	}
}

func byPrecedence(a, b *member) int {
	x, y := &a.fragment.data, &b.fragment.data
	return cmp.Or(cmp.Compare(x.Rank, y.Rank), cmp.Compare(x.Name, y.Name),
		bytes.Compare(x.Sections[definitionSection].Digest[:], y.Sections[definitionSection].Digest[:]))
}

func (r *roster) add(f *Fragment) *member {
	r.lastID++
	m := &member{fragment: f, id: r.lastID}
	r.byFragment[f], r.byID[m.id] = m, m
	for _, key := range r.claimsOf(f) {
		c := r.claims[key]
		if c.count == 1 {
			r.byID[c.ids].contested++
		}
		if c.count > 0 {
			m.contested++
		}
		r.claims[key] = claimants{c.count + 1, c.ids ^ m.id}
	}
	return m
}

func (r *roster) remove(m *member) {
	for _, key := range r.claimsOf(m.fragment) {
		c := r.claims[key]
		c.count, c.ids = c.count-1, c.ids^m.id
		r.claims[key] = c
		switch c.count {
		case 0:
			delete(r.claims, key)
		case 1:
			r.byID[c.ids].contested--
		}
	}
	delete(r.byFragment, m.fragment)
	delete(r.byID, m.id)
}

func (r *roster) claimsOf(f *Fragment) (keys []uint64) {
	for section := range sectionCount {
		for _, e := range f.data.Sections[section].Entries {
			name := e.Name
			if section == definitionSection {
				// The linker may rename another fragment's Name to Name_v2, so the two are one claim.
				name, _, _ = strings.Cut(name, "_v")
			}
			keys = append(keys, maphash.String(r.seed, name))
			for _, kind := range e.Kinds {
				keys = append(keys, maphash.Comparable(r.seed, kind))
			}
		}
	}
	return keys
}

// contested returns the fragments that must be linked, in order.
func (r *roster) contested() (fragments []*Fragment) {
	for _, m := range r.ordered {
		if m.contested > 0 {
			fragments = append(fragments, m.fragment)
		}
	}
	return fragments
}
