package schema

import (
	"errors"
	"fmt"
	"time"

	kube "k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

// State is what a restart need not build again. It is stored with encoding/gob,
// which matches fields by name: add fields, and never change the meaning of one.
type State struct {
	// Builder identifies the code that built the CRDs' fragments.
	Builder string
	CRDs    []StoredCRD
	Groups  []StoredGroup
	// Chunks is an encoded openapi.Assembler.
	Chunks []byte
}

// StoredCRD is a CRD whose served versions all have good fragments.
type StoredCRD struct {
	// Summary is the CRD without its schemas, as protobuf.
	Summary   []byte
	Fragments map[string]*openapi.Fragment
	Built     time.Time
}

// StoredGroup is a source that came from upstream's v3.
type StoredGroup struct {
	Path         string
	GroupVersion kube.GroupVersion
	Origin       source.Origin
	// IndexHash and Kinds say what upstream had at the last fetch.
	IndexHash string
	Kinds     map[string]string
	Contested bool

	Hash, Title string
	Document    cache.Chunk
	Fragment    *openapi.Fragment
	// Refusal is why Document has no fragment of its own. Fragment is then an earlier one, or nil.
	Refusal string
	Built   time.Time
}

// Revision changes whenever Export's result would be worth storing again.
func (s *Schema) Revision() string {
	if last := s.rounds.Last().Value; last != nil {
		return fmt.Sprint(last.inputs)
	}
	return ""
}

// Export returns the current state.
func (s *Schema) Export() (State, error) {
	state := State{Groups: s.groups.export()}
	var builderErr, crdErr, chunkErr error
	state.Builder, builderErr = openapi.BuilderID()
	state.CRDs, crdErr = s.crds.export()
	state.Chunks, chunkErr = s.assembler.MarshalBinary()
	return state, errors.Join(builderErr, crdErr, chunkErr)
}

// Restore takes up an earlier state, before the cluster runs. Nothing in it is
// served until upstream has confirmed it, or has said that its API is down.
func (s *Schema) Restore(state State) error {
	builder, err := openapi.BuilderID()
	if err != nil {
		return err
	}
	sameBuilder := state.Builder == builder
	for _, stored := range state.Groups {
		s.groups.restore(stored, sameBuilder)
	}
	if !sameBuilder {
		return nil
	}
	if err := s.assembler.UnmarshalBinary(state.Chunks); err != nil || s.cluster.Limited() {
		return err
	}
	for _, stored := range state.CRDs {
		summary := &cluster.CRD{}
		if err := summary.Unmarshal(stored.Summary); err != nil {
			return fmt.Errorf("decoding a CRD: %w", err)
		}
		s.crds.restore(summary, stored)
		s.cluster.CRDs.Restore(summary)
	}
	return nil
}

func (c *crdSources) export() ([]StoredCRD, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var crds []StoredCRD
	for _, known := range c.byName {
		stored, good := StoredCRD{Fragments: map[string]*openapi.Fragment{}}, !c.building[known.latest]
		for _, p := range known.parts {
			stored.Fragments[p.gv.Version], stored.Built = p.fragment, p.built
			good = good && p.problem == nil
		}
		if !good {
			continue
		}
		var err error
		if stored.Summary, err = known.summary.Marshal(); err != nil {
			return nil, fmt.Errorf("encoding the CRD %s: %w", known.summary.Name, err)
		}
		crds = append(crds, stored)
	}
	return crds, nil
}

func (c *crdSources) restore(summary *cluster.CRD, stored StoredCRD) {
	restored := &crdSource{summary: summary}
	for version, fragment := range stored.Fragments {
		restored.parts = append(restored.parts, part{
			gv: kube.GroupVersion{Group: summary.Spec.Group, Version: version}, origin: source.CRD,
			resource: summary.Spec.Names.Plural, fragment: fragment, built: stored.Built,
		})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.byName[summary.Name] = restored
}

func (g *groupSources) export() (groups []StoredGroup) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for path, s := range g.byPath {
		if s.document == nil {
			continue
		}
		stored := StoredGroup{
			Path: path, GroupVersion: s.target.gv, Origin: s.target.origin, Kinds: s.target.kinds, Contested: s.target.contested,
			Hash: s.document.hash, Title: s.document.title, Document: s.document.chunk, Built: s.part.built,
		}
		if s.fetch == nil && s.failure == nil {
			stored.IndexHash = s.target.hash
		}
		if !s.part.open {
			stored.Fragment = s.part.fragment
		}
		if s.document.refusal != nil {
			stored.Refusal = s.document.refusal.Error()
		}
		groups = append(groups, stored)
	}
	return groups
}

func (g *groupSources) restore(stored StoredGroup, sameBuilder bool) {
	s := &groupSource{
		target:   target{path: stored.Path, gv: stored.GroupVersion, origin: stored.Origin, hash: stored.IndexHash, kinds: stored.Kinds, contested: stored.Contested},
		document: restoreV3Document(stored.Hash, stored.Title, stored.Document),
	}
	s.part = part{gv: stored.GroupVersion, origin: g.originOf(s.document, stored.Origin), fragment: stored.Fragment, built: stored.Built}
	// A source that is marked down is fetched as soon as it is up. Until then its fragment stands.
	if sameBuilder && stored.Refusal == "" {
		s.document.fragment = stored.Fragment
		s.target.down = stored.IndexHash == ""
	} else {
		s.target.down = true
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.byPath[stored.Path] = s
}
