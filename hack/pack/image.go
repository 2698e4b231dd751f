package main

import (
	"cmp"
	_ "crypto/sha256" // go-digest links no hash itself
	"encoding/json"
	"fmt"
	"path"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// dockerManifest lets a Docker that predates OCI layouts load the archive.
type dockerManifest struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// layout collects the files of an OCI image layout, and the first error.
type layout struct {
	entries []entry
	err     error
}

func (l *layout) addFile(name string, data []byte) {
	l.entries = append(l.entries, entry{name: name, mode: 0o644, data: data})
}

func (l *layout) addBlob(mediaType string, data []byte) oci.Descriptor {
	descriptor := oci.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	l.addFile(blobPath(descriptor), data)
	return descriptor
}

func (l *layout) check(data []byte, err error) []byte {
	l.err = cmp.Or(l.err, err)
	return data
}

func blobPath(descriptor oci.Descriptor) string {
	return path.Join(oci.ImageBlobsDir, descriptor.Digest.Algorithm().String(), descriptor.Digest.Encoded())
}

func indexOf(manifests ...oci.Descriptor) oci.Index {
	return oci.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageIndex, Manifests: manifests}
}

// writeImage writes an image that holds the binary and nothing else.
func (r release) writeImage(name string, platforms []platform) error {
	parsed, err := reference.ParseNormalizedNamed(name)
	tagged, hasTag := parsed.(reference.NamedTagged)
	if err != nil || !hasTag {
		return fmt.Errorf("the image's name must be NAME:TAG, not %q", name)
	}
	var l layout
	var manifests []oci.Descriptor
	for i, p := range platforms {
		manifest, target := r.addImage(&l, p)
		descriptor := l.addBlob(oci.MediaTypeImageManifest, l.check(json.Marshal(manifest)))
		descriptor.Platform = &target
		manifests = append(manifests, descriptor)
		if i == 0 {
			l.addFile("manifest.json", l.check(json.Marshal([]dockerManifest{{
				Config: blobPath(manifest.Config), RepoTags: []string{name}, Layers: []string{blobPath(manifest.Layers[0])},
			}})))
		}
	}
	top := manifests[0]
	if len(manifests) > 1 {
		top = l.addBlob(oci.MediaTypeImageIndex, l.check(json.Marshal(indexOf(manifests...))))
	}
	// OCI tools look an image up by its tag, and containerd by its whole name, default registry included.
	top.Annotations = map[string]string{oci.AnnotationRefName: tagged.Tag(), "io.containerd.image.name": tagged.String()}
	l.addFile(oci.ImageIndexFile, l.check(json.Marshal(indexOf(top))))
	l.addFile(oci.ImageLayoutFile, l.check(json.Marshal(oci.ImageLayout{Version: oci.ImageLayoutVersion})))
	archive := l.check(r.tarOf("", l.entries))
	if l.err != nil {
		return l.err
	}
	return r.write(r.program+"-image.tar", archive)
}

func (r release) addImage(l *layout, p platform) (oci.Manifest, oci.Platform) {
	target := oci.Platform{OS: p.os, Architecture: p.arch}
	layer := l.check(r.tarOf("", []entry{{name: r.program, mode: 0o755, data: l.check(r.binary(p))}}))
	config := oci.Image{
		Created:  &r.date,
		Platform: target,
		Config: oci.ImageConfig{
			User:       "65532:65532",
			Entrypoint: []string{"/" + r.program},
			Labels:     map[string]string{oci.AnnotationTitle: r.program, oci.AnnotationVersion: r.version, oci.AnnotationRevision: r.commit},
		},
		RootFS: oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{digest.FromBytes(layer)}},
	}
	return oci.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: oci.MediaTypeImageManifest,
		Config:    l.addBlob(oci.MediaTypeImageConfig, l.check(json.Marshal(config))),
		Layers:    []oci.Descriptor{l.addBlob(oci.MediaTypeImageLayerGzip, gzipOf(layer))},
	}, target
}
