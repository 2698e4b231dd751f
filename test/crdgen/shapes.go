package crdgen

import (
	"fmt"
	"math"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// Policies returns count CRDs shaped like Kyverno's, of which there are 22: a few groups, two huge
// kinds, and big blocks of schema that repeat within a kind and between its versions.
func Policies(seed uint64, count int) []*apiextensionsv1.CustomResourceDefinition {
	crds := make([]*crd, count)
	for i := range crds {
		g := newGenerator(seed, uint64(i))
		fields, versions := 15+g.IntN(35), []string{"v1", "v2beta1"}
		switch {
		case i%22 < 2:
			fields = 500
		case i%3 == 0:
			versions = append(versions, "v1alpha1")
			fields += 25
		}
		rule := g.tree(fields, 5, 21)
		selector := g.tree(fields/8+2, 3, 21)
		rule.Properties["match"], rule.Properties["exclude"] = listOf(selector), listOf(selector)
		rule.Properties["any"], rule.Properties["all"] = listOf(selector), listOf(selector)
		root := g.resource(properties{"rules": listOf(rule)}, properties{"autogen": listOf(rule)})

		group := fmt.Sprintf("%s.policy-%d.example.com", []string{"engine", "policies", "reports"}[i%3], seed)
		crds[i] = define(group, fmt.Sprintf("%sRule%d", title(g.word()), i), versions, func() schema { return root })
		if i%2 == 1 {
			crds[i].Spec.Scope = apiextensionsv1.ClusterScoped
		}
		addStatus(crds[i])
	}
	return crds
}

// Providers returns count CRDs shaped like those of a Crossplane provider, which has some 800: many
// groups, each kind once in each scope, some in two versions, and sizes with a long tail. A shorter
// list is a prefix of a longer one.
func Providers(seed uint64, count int) []*apiextensionsv1.CustomResourceDefinition {
	common := newGenerator(seed, math.MaxUint32)
	reference, managed := common.tree(6, 2, 20), common.tree(12, 2, 24)
	crds := make([]*crd, count)
	for i := range crds {
		pair := i / 2
		g := newGenerator(seed, uint64(1<<32+pair))
		fields := min(int(math.Exp(2.6+1.1*g.NormFloat64()))+3, 900)
		observed := g.tree(fields, 4, 30)
		desired := *observed.DeepCopy()
		for range g.IntN(3) {
			name := g.name()
			desired.Properties[name+"Ref"], desired.Properties[name+"Selector"] = reference, reference
		}
		root := g.resource(
			properties{"forProvider": desired, "initProvider": desired, "management": managed},
			properties{"atProvider": observed},
		)

		// One service in a provider is far larger than the others.
		service := pair / 5
		if pair%5 == 0 {
			service = 0
		}
		kind, versions := fmt.Sprintf("%s%sResource%d", title(g.word()), title(g.word()), pair), []string{"v1beta1"}
		group := fmt.Sprintf("service%d.m.cloud-%d.example.com", service, seed)
		if i%2 == 1 {
			group = fmt.Sprintf("service%d.cloud-%d.example.com", service, seed)
			if g.IntN(10) < 2 {
				versions = append(versions, "v1beta2")
			}
		}
		crds[i] = define(group, kind, versions, func() schema { return root })
		if i%2 == 1 {
			crds[i].Spec.Scope = apiextensionsv1.ClusterScoped
		}
		crds[i].Spec.Names.Categories = []string{"managed", "cloud"}
		addStatus(crds[i])
	}
	return crds
}
