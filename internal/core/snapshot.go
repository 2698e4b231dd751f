package core

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/build"
	"breakwater.dev/breakwater/internal/cluster"
	"breakwater.dev/breakwater/internal/discovery"
	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

// Snapshot is what a restart need not build again. It holds API metadata only: no credentials, and no access decisions.
// It is stored with encoding/gob, which matches fields by name: add fields, and never change the meaning of one.
// The stream has a Snapshot, and then any number of [storedSchema] values whose CRDs and groups belong to it.
type Snapshot struct {
	// Server lets a replica be ready before the API server can confirm the cluster's identity.
	Server string
	Schema storedSchema
	// Resources holds what is remembered of each group/version.
	Resources map[schema.GroupVersion][]byte
}

type storedSchema struct {
	// Builder identifies the code that built the CRDs' fragments.
	Builder string
	CRDs    []storedCRD
	Groups  []storedGroup
	// Chunks is an encoded openapi.Assembler.
	Chunks []byte
}

// storedCRD is a CRD whose served versions all have good fragments.
type storedCRD struct {
	// Summary is the CRD without its schemas, as protobuf.
	Summary   []byte
	Fragments map[string]*openapi.Fragment
	Built     time.Time
	// Keys lets clusters share the fragments again. The first release did not store it.
	Keys map[string][32]byte
}

// storedGroup is a source that came from the API server's v3.
type storedGroup struct {
	Path         string
	GroupVersion schema.GroupVersion
	Origin       source.Origin
	// IndexHash and Kinds say what the API server had at the last fetch.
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

// DecodeSnapshot reads the result of [Core.EncodeSnapshot].
func DecodeSnapshot(data []byte) (*Snapshot, error) {
	return build.Guard(func() (*Snapshot, error) {
		saved, decoder := &Snapshot{}, gob.NewDecoder(bytes.NewReader(data))
		err := decoder.Decode(saved)
		for err == nil {
			var more storedSchema
			if err = decoder.Decode(&more); errors.Is(err, io.EOF) {
				return saved, nil
			}
			saved.Schema.CRDs, saved.Schema.Groups = append(saved.Schema.CRDs, more.CRDs...), append(saved.Schema.Groups, more.Groups...)
		}
		return nil, fmt.Errorf("decoding the snapshot: %w", err)
	})
}

// Revision is equal for equal snapshots.
type Revision struct {
	schema  *assembled
	catalog *discovery.Catalog
}

// Revision changes whenever a snapshot would be worth storing again. It is zero until the core is ready,
// or under [Options.LazySchema] until it has read discovery.
func (c *Core) Revision() Revision {
	if s := c.served.Load(); s.schema.assembled != nil || c.config.LazySchema {
		return Revision{schema: s.schema.assembled, catalog: s.catalog.value}
	}
	return Revision{}
}

// Snapshot returns the snapshot of a revision. server is the API server's address.
func (c *Core) Snapshot(revision Revision, server string) (*Snapshot, error) {
	saved := &Snapshot{Server: server, Schema: c.restoredSchema}
	var errs [3]error
	if revision.schema != nil {
		saved.Schema = storedSchema{Groups: exportGroups(revision.schema.groups)}
		saved.Schema.Builder, errs[0] = openapi.BuilderID()
		saved.Schema.CRDs, errs[1] = exportCRDs(revision.schema.crds)
	}
	saved.Resources, errs[2] = revision.catalog.Export()
	return saved, errors.Join(errs[:]...)
}

// EncodeSnapshot adds the compressed chunks to a snapshot, and encodes it. It does so source by source, since gob
// holds several times the size of each value.
func (c *Core) EncodeSnapshot(saved *Snapshot) (_ []byte, err error) {
	if saved.Schema.Chunks, err = c.config.Builder.Chunks(); err != nil {
		return nil, err
	}
	var data bytes.Buffer
	encoder, first := gob.NewEncoder(&data), *saved
	first.Schema.CRDs, first.Schema.Groups = nil, nil
	err = encoder.Encode(first)
	for crd := range slices.Chunk(saved.Schema.CRDs, 1) {
		err = errors.Join(err, encoder.Encode(storedSchema{CRDs: crd}))
	}
	for group := range slices.Chunk(saved.Schema.Groups, 1) {
		err = errors.Join(err, encoder.Encode(storedSchema{Groups: group}))
	}
	return data.Bytes(), err
}

// Digest is equal for snapshots of the same sources. It leaves out what is built from those, and so is quick.
func (s *Snapshot) Digest() [sha256.Size]byte {
	lines := []string{s.Server + " " + s.Schema.Builder}
	for _, crd := range s.Schema.CRDs {
		lines = append(lines, string(crd.Summary))
	}
	for _, g := range s.Schema.Groups {
		lines = append(lines, fmt.Sprintln(g.Path, g.Origin, g.IndexHash, g.Kinds, g.Contested, g.Hash, g.Refusal))
	}
	for gv, resources := range s.Resources {
		lines = append(lines, gv.String()+" "+string(resources))
	}
	slices.Sort(lines)
	return sha256.Sum256([]byte(strings.Join(lines, "\n")))
}

func exportCRDs(crds map[string]*crdSource) (all []storedCRD, err error) {
	for name, s := range crds {
		stored, good := storedCRD{Fragments: map[string]*openapi.Fragment{}, Keys: map[string][32]byte{}}, s.unbuiltSince().isZero()
		for version, built := range s.versions {
			if good = good && built.err == nil; good {
				stored.Fragments[version], stored.Keys[version], stored.Built = built.fragment.Fragment, built.fragment.Key, built.built
			}
		}
		if !good {
			continue
		}
		if stored.Summary, err = s.summary.Marshal(); err != nil {
			return nil, fmt.Errorf("encoding the CRD %s: %w", name, err)
		}
		all = append(all, stored)
	}
	return all, nil
}

func exportGroups(groups map[string]*groupSource) (all []storedGroup) {
	for path, s := range groups {
		if s.document == nil || s.document.JSON.Size() > maxStoredGroup || s.fragment != nil && s.fragment.Size() > maxStoredGroup {
			continue
		}
		stored := storedGroup{
			Path: path, GroupVersion: s.target.gv, Origin: s.target.origin, Kinds: s.target.kinds, Contested: s.target.contested,
			Hash: s.document.Hash, Title: s.document.Title, Document: s.document.Chunk, Fragment: s.fragment, Built: s.built,
			Refusal: errorText(s.document.Refusal),
		}
		if !s.pending() && s.err == nil && !s.target.down {
			stored.IndexHash = s.target.hash
		}
		if s.document.Fragment == nil && stored.Refusal == "" {
			stored.Refusal = "another release built its fragment"
		}
		all = append(all, stored)
	}
	return all
}

// Restore takes up a snapshot, before [Core.Run]. Nothing in it is served
// until the API server has confirmed it, or has said that its API is down.
func (c *Core) Restore(saved *Snapshot) error {
	builder, err := openapi.BuilderID()
	if err != nil {
		return err
	}
	o, sameBuilder := newObserved(c.config.Options), saved.Schema.Builder == builder
	if o.restoredCatalog, err = discovery.RestoreCatalog(saved.Resources); err != nil {
		return err
	}
	for _, stored := range saved.Schema.Groups {
		o.groups.update(stored.Path, func(s *groupSource) { *s = c.restoreGroup(stored, sameBuilder) })
	}
	if sameBuilder {
		if err := c.config.Builder.RestoreChunks(saved.Schema.Chunks); err != nil {
			return err
		}
		for _, stored := range saved.Schema.CRDs {
			restored := crdSource{summary: &cluster.CRD{}, versions: map[string]crdVersion{}}
			if err := restored.summary.Unmarshal(stored.Summary); err != nil {
				return fmt.Errorf("decoding a CRD: %w", err)
			}
			for version, fragment := range stored.Fragments {
				restored.versions[version] = crdVersion{fragment: c.config.Builder.RestoreFragment(stored.Keys[version], fragment), built: stored.Built}
			}
			o.crds.update(restored.summary.Name, func(s *crdSource) { *s = restored })
		}
	}
	o.restored = sameBuilder && len(saved.Schema.Groups) > 0
	if c.observed = o; c.config.LazySchema {
		c.restoredSchema = saved.Schema
	}
	return nil
}

func (c *Core) restoreGroup(stored storedGroup, sameBuilder bool) groupSource {
	s := groupSource{
		target:   target{path: stored.Path, gv: stored.GroupVersion, origin: stored.Origin, hash: stored.IndexHash, kinds: stored.Kinds, contested: stored.Contested},
		fragment: stored.Fragment, built: stored.Built,
	}
	var own *openapi.Fragment
	if sameBuilder && stored.Refusal == "" {
		own = stored.Fragment
	}
	s.document = c.config.Builder.RestoreDocument(stored.Path, s.target.essential(), stored.Hash, stored.Title, stored.Document, own)
	s.fragment = cmp.Or(s.document.Fragment, s.fragment) // Another cluster may hold the same one.
	// A source that is marked down is fetched as soon as it is up. Until then its fragment stands.
	s.target.down = own == nil || stored.IndexHash == ""
	return s
}
