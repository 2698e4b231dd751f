package build

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"breakwater.dev/breakwater/cache"
	"breakwater.dev/breakwater/internal/source"
	"breakwater.dev/breakwater/openapi"
)

// Builder is one cluster's use of a [Pool]. It is safe for concurrent use.
type Builder struct {
	pool      *Pool
	metrics   *metrics
	assembler openapi.Assembler
}

// NewBuilder returns a cluster's builder.
func (p *Pool) NewBuilder(registerer prometheus.Registerer) *Builder {
	return &Builder{pool: p, metrics: newMetrics(registerer), assembler: openapi.Assembler{Fragments: p.derived, Chunks: p.chunks, Schedule: p.assemblyStep}}
}

// Fragment is the v2 form of one version of a CRD.
type Fragment struct {
	*openapi.Fragment
	// Key is the hash of the input. It is zero if that is not known, and the fragment is then not shared.
	Key cache.Key
}

// CRD returns the fragment for one version of a CRD.
func (b *Builder) CRD(ctx context.Context, crd *apiextensionsv1.CustomResourceDefinition, version string) (*Fragment, error) {
	input, err := schemaInput(crd, version)
	if err != nil {
		return nil, err
	}
	encoded, err := input.Marshal()
	if err != nil {
		return nil, fmt.Errorf("encoding the CRD %s: %w", crd.Name, err)
	}
	key, cost := sha256.Sum256(encoded), costOfCRD(input, len(encoded))
	return b.pool.fragments.Get(ctx, key, func() (*Fragment, error) {
		return run(ctx, b.pool.laneFor(cost), cost, func() (*Fragment, error) {
			built, err := b.metrics.timeBuild(source.CRD, func() (*openapi.Fragment, error) { return openapi.FromCRD(input, version) })
			if err != nil {
				return nil, err
			}
			return &Fragment{Fragment: built, Key: key}, nil
		})
	})
}

// schemaInput leaves out what has no bearing on one version's schema and
// differs between clusters, such as the CA of a conversion webhook.
func schemaInput(crd *apiextensionsv1.CustomResourceDefinition, version string) (*apiextensionsv1.CustomResourceDefinition, error) {
	i := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == version })
	if i < 0 {
		return nil, fmt.Errorf("the CRD %s has no version %q", crd.Name, version)
	}
	input := &apiextensionsv1.CustomResourceDefinition{Spec: crd.Spec}
	input.Name, input.Spec.Conversion = crd.Name, nil
	input.Spec.Versions = slices.Clone(crd.Spec.Versions[i : i+1])
	input.Spec.Versions[0].Storage = false
	return input, nil
}

// RestoreFragment takes up a fragment from a snapshot, with the key that it had.
func (b *Builder) RestoreFragment(key cache.Key, f *openapi.Fragment) *Fragment {
	restored := &Fragment{Fragment: f, Key: key}
	if key == (cache.Key{}) {
		return restored
	}
	return b.pool.fragments.Put(key, restored)
}

// V2 is a cluster's v2 document. See [openapi.V2].
type V2 struct {
	Conflicts            map[*openapi.Fragment][]string
	JSON, Protobuf, Lean *Form

	protobufSize int64
	metrics      *metrics
}

// CountLean counts the saving of a client that gets the lean form in place of the full one.
func (v *V2) CountLean(lean *cache.Document) {
	v.metrics.saved.Add(float64(max(v.protobufSize-lean.Size(), 0)))
}

// Assemble joins fragments into the cluster's v2 document.
func (b *Builder) Assemble(serverVersion string, fragments []*openapi.Fragment) (*V2, error) {
	defer observeSince(b.metrics.assembly, time.Now())
	v2, err := Guard(func() (*openapi.V2, error) { return b.assembler.Assemble(serverVersion, fragments) })
	if err != nil {
		return nil, err
	}
	return &V2{
		Conflicts: v2.Conflicts, JSON: newForm(v2.JSON), Protobuf: newForm(v2.Protobuf), Lean: newForm(v2.Lean),
		protobufSize: v2.ProtobufSize, metrics: b.metrics,
	}, nil
}

// Chunks encodes the compressed parts of the last document, for a snapshot.
func (b *Builder) Chunks() ([]byte, error) { return b.assembler.MarshalBinary() }

// RestoreChunks takes up the result of [Builder.Chunks].
func (b *Builder) RestoreChunks(encoded []byte) error { return b.assembler.UnmarshalBinary(encoded) }

// Trim checks an API server's own v2 protobuf, and makes its lean form.
func (b *Builder) Trim(ctx context.Context, full *cache.Document) (*openapi.Trimmed, error) {
	cost := 2 * full.Size() // Parsing the lean form takes about that.
	return run(ctx, b.pool.laneFor(cost), cost, func() (*openapi.Trimmed, error) { return openapi.Trim(full.Reader()) })
}
