package crdgen_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"reflect"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"breakwater.dev/breakwater/test/crdgen"
)

func TestSeedDecidesTheResult(t *testing.T) {
	if !reflect.DeepEqual(crdgen.Providers(1, 10), crdgen.Providers(1, 20)[:10]) {
		t.Error("the same seed gave different CRDs")
	}
	if reflect.DeepEqual(crdgen.Policies(1, 3)[2].Spec.Versions, crdgen.Policies(2, 3)[2].Spec.Versions) {
		t.Error("different seeds gave the same schema")
	}
}

// A benchmark on these CRDs means little unless they weigh and compress as the real sets do.
func TestSetsResembleTheRealOnes(t *testing.T) {
	for name, set := range map[string]struct {
		crds           []*apiextensionsv1.CustomResourceDefinition
		plain, gzipped int // the real set's mean bytes of JSON for one CRD
	}{
		"policies":  {crdgen.Policies(1, 22), 136751, 15281},
		"providers": {crdgen.Providers(1, 400), 32185, 2970},
	} {
		plain, err := json.Marshal(set.crds)
		if err != nil {
			t.Fatal(err)
		}
		var gzipped bytes.Buffer
		writer := gzip.NewWriter(&gzipped)
		if _, err := writer.Write(plain); err != nil || writer.Close() != nil {
			t.Fatal("cannot compress", err)
		}
		for _, size := range [][2]int{{len(plain), set.plain}, {gzipped.Len(), set.gzipped}} {
			if got, want := size[0]/len(set.crds), size[1]; got < want*3/4 || got > want*5/4 {
				t.Errorf("%s: got %d bytes for each CRD, want about %d", name, got, want)
			}
		}
	}
}
