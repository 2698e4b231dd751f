package openapi

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"

	"breakwater.dev/breakwater/cache"
)

// packSize is the mean length of a run, as JSON. Each chunk starts with an empty
// dictionary, so small ones compress badly; a change compresses a whole chunk again, so large ones are slow.
const packSize = 384 << 10

// pack is the recipe for one chunk. Packs with equal keys have equal content.
type pack struct {
	key     digest
	size    int64
	content func() ([]byte, error)
}

func (p pack) compress() (*cache.Chunk, error) {
	content, err := p.content()
	return new(cache.Compress(content)), err
}

func literalPack(content []byte) pack {
	return pack{key: sha256.Sum256(content), content: func() ([]byte, error) { return content, nil }}
}

// sectionPack joins a run of sections. The first in a JSON object loses its leading comma.
func sectionPack(run []*section, form int, first bool) pack {
	hash := sha256.New()
	fmt.Fprint(hash, form, first)
	var size int64
	for _, s := range run {
		hash.Write(s.Digest[:])
		size += int64(s.size(form))
	}
	return pack{key: digest(hash.Sum(nil)), size: size, content: func() ([]byte, error) {
		joined := make([]byte, 0, size)
		for _, s := range run {
			content, err := s.content(form)
			if err != nil {
				return nil, err
			}
			joined = append(joined, content...)
		}
		if first {
			joined = joined[1:]
		}
		return joined, nil
	}}
}

// splitIntoRuns groups one section of each fragment. Whether a run ends after a
// fragment depends on that fragment alone, so a change moves no other boundary,
// and replicas with different histories cut the document alike.
func splitIntoRuns(fragments []*Fragment, index int) (runs [][]*section) {
	var run []*section
	for _, f := range fragments {
		s := &f.data.Sections[index]
		if len(s.Entries) == 0 {
			continue
		}
		run = append(run, s)
		if f.endsChunk(s.size(jsonForm), packSize) {
			runs, run = append(runs, run), nil
		}
	}
	if run != nil {
		runs = append(runs, run)
	}
	return runs
}

// endsChunk hashes the fragment's name to pick a boundary, so all replicas split alike. A larger fragment is likelier to end a chunk.
func (f *Fragment) endsChunk(size int, meanRun uint32) bool {
	return int(crc32.ChecksumIEEE([]byte(f.data.Name))%meanRun) < size
}
