package openapi

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"runtime"
	"slices"

	gnostic "github.com/google/gnostic-models/openapiv2"
	"github.com/klauspost/compress/s2"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
)

// leanPart is a fragment in the lean form.
type leanPart struct {
	// encoded holds, lightly compressed, the fragment's own paths and definitions and then each shape.
	encoded []byte
	digest  digest
	shapes  []shapeID
	// bounds has the start of each shape in the content, and lastly its end.
	bounds []int32
}

func (p *leanPart) size() int64 { return int64(p.bounds[len(p.shapes)]) }

// makeLean gives f its lean part. That stays with the fragment, so all documents that have the fragment share it.
func (f *Fragment) makeLean() error {
	f.trimming.Lock()
	defer f.trimming.Unlock()
	if f.lean.Load() != nil {
		return nil
	}
	full := &gnostic.Document{}
	for _, section := range []int{pathSection, definitionSection} {
		content, err := f.data.Sections[section].content(protobufForm)
		if err == nil {
			err = proto.UnmarshalOptions{Merge: true}.Unmarshal(content, full)
		}
		if err != nil {
			return err
		}
	}
	t := newTrimmer()
	own := full.GetDefinitions().GetAdditionalProperties()
	for _, definition := range own {
		definition.Value = t.trim(definition.Value, true)
	}
	if t.err != nil {
		return t.err
	}

	part := &leanPart{shapes: t.ids}
	pieces := []*gnostic.Document{{Paths: &gnostic.Paths{Path: trimPaths(full.GetPaths().GetPath())}, Definitions: full.Definitions}}
	for _, shape := range t.shapes {
		pieces = append(pieces, &gnostic.Document{Definitions: &gnostic.Definitions{AdditionalProperties: []*gnostic.NamedSchema{shape}}})
	}
	var content []byte
	for _, piece := range pieces {
		var err error
		if content, err = (proto.MarshalOptions{Deterministic: true}).MarshalAppend(content, piece); err != nil {
			return err
		}
		part.bounds = append(part.bounds, int32(len(content)))
	}
	for _, definition := range own {
		delete(t.referenced, definition.Name)
	}
	if err := validate(content, slices.Collect(maps.Keys(t.referenced))); err != nil {
		return err
	}
	part.encoded, part.digest = bytes.Clone(s2.Encode(nil, content)), sha256.Sum256(content)
	f.lean.Store(part)
	return nil
}

// leanPackSize is smaller than packSize because what two fragments have in common is already left out.
const leanPackSize = 256 << 10

// leanSelection is a part, and those of its shapes that no earlier part has.
type leanSelection struct {
	part   *leanPart
	shapes []int
}

// layOutLean lists the packs of the lean form.
func (a *Assembler) layOutLean(head []byte, fragments []*Fragment) ([]pack, error) {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, f := range fragments {
		if f.lean.Load() != nil {
			continue
		}
		group.Go(func() error {
			if err := a.schedule(f.Size(), f.makeLean); err != nil {
				return fmt.Errorf("making the lean form of %s: %w", f.data.Name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}

	layout := []pack{literalPack(head)}
	placed := make(map[shapeID]struct{}, 8*len(fragments))
	var run []leanSelection
	for i, f := range fragments {
		selection := leanSelection{part: f.lean.Load()}
		for j, id := range selection.part.shapes {
			if _, found := placed[id]; !found {
				placed[id] = struct{}{}
				selection.shapes = append(selection.shapes, j)
			}
		}
		run = append(run, selection)
		if f.endsChunk(int(selection.part.size()), leanPackSize) || i == len(fragments)-1 {
			layout, run = append(layout, leanPack(run)), nil
		}
	}
	return layout, nil
}

func leanPack(run []leanSelection) pack {
	key, size := []byte("lean"), int64(0)
	for _, selection := range run {
		size += selection.part.size()
		key = append(key, selection.part.digest[:]...)
		chosen := len(key)
		key = append(key, make([]byte, (len(selection.part.shapes)+7)/8)...)
		for _, i := range selection.shapes {
			key[chosen+i/8] |= 1 << (i % 8)
		}
	}
	return pack{key: sha256.Sum256(key), size: size, content: func() (joined []byte, err error) {
		for _, selection := range run {
			content, err := s2.Decode(nil, selection.part.encoded)
			if err != nil {
				return nil, err
			}
			bounds := selection.part.bounds
			joined = append(joined, content[:bounds[0]]...)
			for _, i := range selection.shapes {
				joined = append(joined, content[bounds[i]:bounds[i+1]]...)
			}
		}
		return joined, nil
	}}
}
