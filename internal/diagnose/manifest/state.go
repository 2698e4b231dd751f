package manifest

import (
	"cmp"
	"fmt"
	"io"
	"maps"

	"github.com/go-json-experiment/json/jsontext"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"breakwater.dev/breakwater/internal/diagnose"
)

// plan holds what the rules read of each object.
type plan struct {
	// additions has one entry for each such object. position finds it, since a later
	// object of the same name replaces it, as applying them would.
	additions [][]func(*diagnose.State)
	position  map[string]int
	injectors injectors
}

// Plan reads manifests as [Read] does, and keeps only a summary of each object.
// It sets no coverage: that depends on whether a cluster is read too.
func Plan(stdin io.Reader, paths ...string) (*diagnose.State, Contents, error) {
	p := &plan{position: map[string]int{}, injectors: injectors{writable: sets.New[string](), named: sets.New[string]()}}
	contents, err := walk(stdin, paths, p.add)
	if err != nil {
		return nil, contents, err
	}
	state := &diagnose.State{Plan: diagnose.Plan{Schemas: map[schema.GroupVersionKind][]byte{}}}
	p.position = nil // The State can use its memory.
	for i, parts := range p.additions {
		for _, addTo := range parts {
			addTo(state)
		}
		p.additions[i] = nil
	}
	for i := range state.Webhooks {
		p.injectors.mark(state.Webhooks[i].Configuration, &state.Webhooks[i].Target)
	}
	for _, crd := range state.CRDs {
		p.injectors.mark(crd.Object, crd.Conversion)
	}
	return state, contents, nil
}

func (p *plan) add(o object) error {
	var parts []func(*diagnose.State)
	keep := func(part func(*diagnose.State)) { parts = append(parts, part) }
	if hook, ok := diagnose.SummarizeHook(o.Object, o.annotations); ok {
		keep(func(s *diagnose.State) { s.Hooks = append(s.Hooks, hook) })
	}
	removed := o.removedVersion()
	if removed != nil {
		keep(func(s *diagnose.State) { s.RemovedVersions = append(s.RemovedVersions, *removed) })
	}
	// The other beta versions had other fields and defaults, and would be misread.
	if removed == nil || o.Kind == "APIService" {
		if err := p.summarize(o, keep); err != nil {
			return err
		}
	}
	if removed == nil && o.isApplied() {
		manifest, err := o.manifest()
		if err != nil {
			return err
		}
		keep(func(s *diagnose.State) { s.Plan.Manifests = append(s.Plan.Manifests, manifest) })
	}
	identity := o.Group + "/" + o.String()
	if i, seen := p.position[identity]; seen && !o.generated {
		p.additions[i] = parts
	} else if len(parts) > 0 {
		p.position[identity] = len(p.additions)
		p.additions = append(p.additions, parts)
	}
	return nil
}

type workload struct {
	Spec struct {
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
}

// summarize gives keep a function that holds the object's summary. It must not hold the object.
func (p *plan) summarize(o object, keep func(func(*diagnose.State))) error {
	file := o.File
	keepWebhooks := func(webhooks []diagnose.Webhook) {
		for i := range webhooks {
			webhooks[i].Configuration.File = file
		}
		keep(func(s *diagnose.State) { s.Webhooks = append(s.Webhooks, webhooks...) })
	}
	switch o.Group + "/" + o.Kind {
	case "apiextensions.k8s.io/CustomResourceDefinition":
		return decode(o, func(crd *apiextensionsv1.CustomResourceDefinition) {
			summary := diagnose.SummarizeCRD(crd)
			// A manifest that was saved from a cluster says nothing of deletions to come.
			summary.Object.File, summary.Deletion = file, nil
			schemas := schemasOf(crd)
			keep(func(s *diagnose.State) {
				s.CRDs = append(s.CRDs, summary)
				maps.Copy(s.Plan.Schemas, schemas)
			})
		})
	case "apiregistration.k8s.io/APIService":
		return decode(o, func(api *apiregistrationv1.APIService) { keep(func(s *diagnose.State) { s.AddAPIService(api, file) }) })
	case "admissionregistration.k8s.io/ValidatingWebhookConfiguration":
		return decode(o, func(c *admissionv1.ValidatingWebhookConfiguration) { keepWebhooks(diagnose.SummarizeValidating(c)) })
	case "admissionregistration.k8s.io/MutatingWebhookConfiguration":
		return decode(o, func(c *admissionv1.MutatingWebhookConfiguration) { keepWebhooks(diagnose.SummarizeMutating(c)) })
	case "/Service":
		return decode(o, func(service *corev1.Service) {
			summary := diagnose.SummarizeService(service)
			summary.Object.File = file
			keep(func(s *diagnose.State) { s.Services = append(s.Services, summary) })
		})
	case "/Namespace":
		return decode(o, func(namespace *corev1.Namespace) {
			summary := diagnose.Namespace{Object: o.Object, Labels: namespace.Labels}
			keep(func(s *diagnose.State) { s.Namespaces = append(s.Namespaces, summary) })
		})
	case "apps/Deployment", "apps/StatefulSet", "apps/DaemonSet":
		return decode(o, func(w *workload) {
			summary := diagnose.SummarizeWorkload(o.Object, &w.Spec.Template)
			keep(func(s *diagnose.State) { s.Workloads = append(s.Workloads, summary) })
		})
	case "batch/Job":
		return decode(o, func(w *workload) { p.injectors.addJob(w.Spec.Template.Spec) })
	case "rbac.authorization.k8s.io/ClusterRole":
		return decode(o, p.injectors.addRole)
	}
	return nil
}

func decode[T any](o object, use func(*T)) error {
	// Some tools write the port 443 as 443.0, and kubectl takes that.
	text := jsontext.Value(o.json).Clone()
	err := text.Format(jsontext.CanonicalizeRawFloats(true), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	var typed T
	if err = cmp.Or(err, kjson.Unmarshal(text, &typed)); err != nil {
		return fmt.Errorf("%s: %s: %s", o.File, o.Object, decodeProblem(err))
	}
	use(&typed)
	return nil
}
