package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unique"

	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"breakwater.dev/breakwater/internal/diagnose"
)

// isApplied is false for what lies among manifests and never reaches the cluster in a sync.
func (o object) isApplied() bool {
	return o.Group != "kustomize.config.k8s.io" &&
		!strings.EqualFold(o.annotations["config.kubernetes.io/local-config"], "true") &&
		o.annotations["argocd.argoproj.io/hook"] != "Skip" &&
		!slices.Contains([]string{"test", "test-success", "test-failure"}, o.annotations["helm.sh/hook"])
}

// manifest returns what the rules need to foresee the object's apply. It holds none of its values.
func (o object) manifest() (diagnose.Manifest, error) {
	m := diagnose.Manifest{Object: o.Object, Version: o.version, SyncOptions: o.annotations[diagnose.SyncOptionsAnnotation]}
	_, m.IsHook = diagnose.SummarizeHook(o.Object, o.annotations)
	for key, value := range o.annotations {
		if key != corev1.LastAppliedConfigAnnotation {
			m.AnnotationBytes += len(key) + len(value)
		}
	}
	shape, err := o.shape()
	// The copy is in the JSON of encoding/json, which writes a byte such as "<" as six.
	if err == nil && m.AnnotationBytes+6*len(o.json) > validation.TotalAnnotationSizeLimitB {
		m.CopyBytes, err = o.copyBytes()
	}
	if err != nil {
		return m, fmt.Errorf("%s: %s: %s", o.File, o.Object, decodeProblem(err))
	}
	m.Shape = unique.Make(shape)
	return m, nil
}

// copyBytes returns the size of the annotation that kubectl's client-side apply adds.
func (o object) copyBytes() (int, error) {
	var applied unstructured.Unstructured
	if err := kjson.Unmarshal(o.json, &applied.Object); err != nil {
		return 0, err
	}
	annotations := map[string]string{}
	maps.Copy(annotations, o.annotations)
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	applied.SetAnnotations(annotations)
	encoded, err := applied.MarshalJSON()
	return len(corev1.LastAppliedConfigAnnotation) + len(encoded), err
}

// shape returns the object's JSON with null for each string, number and boolean.
func (o object) shape() (string, error) {
	var shape strings.Builder
	lenient := []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
	in, out := jsontext.NewDecoder(bytes.NewBuffer(o.json), lenient...), jsontext.NewEncoder(&shape, lenient...)
	for {
		container, read := in.StackIndex(in.StackDepth())
		isName := container == '{' && read%2 == 0
		token, err := in.ReadToken()
		switch kind := token.Kind(); {
		case errors.Is(err, io.EOF):
			return shape.String(), nil
		case err != nil:
			return "", err
		case isName && kind == '"' && o.isNoField(token.String(), in.StackDepth()):
			err = in.SkipValue()
		case isName, kind == '{', kind == '[', kind == ']':
			err = out.WriteToken(token)
		default:
			err = out.WriteToken(jsontext.Null)
		}
		if err != nil {
			return "", err
		}
	}
}

// isNoField is true for what no rule compares with a schema: SOPS's own section, which goes
// when the file is decrypted, and a CRD's schemas, which are most of its size.
func (o object) isNoField(name string, depth int) bool {
	return name == "sops" && depth == 1 || name == "openAPIV3Schema" && o.Kind == "CustomResourceDefinition"
}

// schemasOf returns the schemas of a CRD's served versions, as [diagnose.Plan] holds them.
func schemasOf(crd *apiextensionsv1.CustomResourceDefinition) map[schema.GroupVersionKind][]byte {
	schemas := map[schema.GroupVersionKind][]byte{}
	for _, version := range crd.Spec.Versions {
		if version.Served && version.Schema != nil && version.Schema.OpenAPIV3Schema != nil {
			encoded, _ := version.Schema.OpenAPIV3Schema.Marshal() // Generated code, which has no failing case for this type.
			schemas[schema.GroupVersionKind{Group: crd.Spec.Group, Version: version.Name, Kind: crd.Spec.Names.Kind}] = encoded
		}
	}
	return schemas
}
