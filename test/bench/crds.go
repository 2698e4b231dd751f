package main

import (
	"fmt"

	"breakwater.dev/breakwater/test/crdgen"
	"breakwater.dev/breakwater/test/harness"
)

const seed = 1

// generateCRDs returns a prefix of any longer list, which growth depends on.
func generateCRDs(count int) []*harness.CRD { return crdgen.Providers(seed, count) }

// newCRD returns the same provider-shaped CRD each time, in a group of its own.
func newCRD(serial int) *harness.CRD {
	crd := generateCRDs(1)[0]
	crd.Spec.Group = fmt.Sprintf("change%d.bench.example.com", serial)
	crd.Name = crd.Spec.Names.Plural + "." + crd.Spec.Group
	return crd
}
