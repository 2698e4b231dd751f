package diagnose

import (
	"cmp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Application is one of Argo CD's Applications.
type Application struct {
	// Name has the Application's namespace before it, unless that is Argo CD's own.
	Name string
	// Namespace is that of its destination.
	Namespace string
	// Resources are the objects that it manages, and its hooks.
	Resources []Object
	// Uncompared says that Argo CD could not compare it with the cluster, so Resources may lack some.
	Uncompared bool
	// ShowsOrphans says that its project puts the namespace's unmanaged objects in its tree.
	ShowsOrphans bool
	// Errors are those of its conditions and of a sync that failed.
	Errors []string
}

// ResourceFilter is an entry of resource.inclusions or resource.exclusions in argocd-cm. An empty list matches all.
type ResourceFilter struct {
	APIGroups []string `json:"apiGroups,omitempty"`
	Kinds     []string `json:"kinds,omitempty"`
	Clusters  []string `json:"clusters,omitempty"`
}

// Affected is an Application in a report.
type Affected struct {
	Name string `json:"name"`
	// Cluster is set in the report on a fleet.
	Cluster string `json:"cluster,omitempty"`
	// Error is what Argo CD shows for it. In a finding it is empty unless that finding is the cause.
	Error string `json:"error,omitempty"`
}

// Manages reports whether the Application has an object of a kind.
func (a Application) Manages(kind schema.GroupKind) bool {
	return slices.ContainsFunc(a.Resources, func(o Object) bool { return o.groupKind() == kind })
}

func (o Object) groupKind() schema.GroupKind { return schema.GroupKind{Group: o.Group, Kind: o.Kind} }

// linkApplications names each finding's Applications, and returns the errors that no finding explains.
func (s *State) linkApplications(findings []Finding) (unexplained []Affected) {
	if len(s.Applications) == 0 {
		return nil
	}
	explained := sets.New[string]()
	for i := range findings {
		f := &findings[i]
		scope, effect := s.scopeOf(*f), effects()[f.Rule]
		for _, application := range s.Applications {
			affected := Affected{Name: plainLine(application.Name)}
			for _, message := range application.Errors {
				if effect.explains(s, *f, scope, message) {
					explained.Insert(message)
					affected.Error = cmp.Or(affected.Error, plainLine(message))
				}
			}
			if affected.Error != "" || effect.reachesAll(s, *f) || scope.touches(s, application) {
				f.Applications = append(f.Applications, affected)
			}
		}
	}
	return ErrorsOf(s.Applications, explained)
}

// ErrorsOf returns each Application's first error, passing over those that are explained.
func ErrorsOf(applications []Application, explained sets.Set[string]) (failing []Affected) {
	for _, application := range applications {
		if i := slices.IndexFunc(application.Errors, func(message string) bool { return !explained.Has(message) }); i >= 0 {
			failing = append(failing, Affected{Name: plainLine(application.Name), Error: plainLine(application.Errors[i])})
		}
	}
	return failing
}

// scope is the part of a cluster that a finding is about.
type scope struct {
	objects []Object
	// kinds are those of its CRDs. That of an APIService has only a group.
	kinds    []schema.GroupKind
	webhooks []Webhook
}

func (s *State) scopeOf(f Finding) scope {
	found := scope{objects: f.Objects}
	involves := func(o Object) bool {
		return slices.ContainsFunc(f.Objects, func(other Object) bool { return other.Kind == o.Kind && other.Name == o.Name })
	}
	for _, crd := range s.CRDs {
		if involves(crd.Object) {
			found.kinds = append(found.kinds, schema.GroupKind{Group: crd.Group, Kind: crd.Kind})
		}
	}
	for _, api := range slices.Concat(s.APIServices, s.LocalAPIServices) {
		if involves(api.Object) {
			found.kinds = append(found.kinds, schema.GroupKind{Group: api.GroupVersion.Group})
		}
	}
	for _, webhook := range s.Webhooks {
		if f.Name == findingName(f.Rule, webhook.subject()) {
			found.webhooks = []Webhook{webhook} // The others of its configuration may be well.
			break
		}
		if involves(webhook.Configuration) && strings.HasPrefix(f.Rule, "webhook-") {
			found.webhooks = append(found.webhooks, webhook)
		}
	}
	return found
}

// isNamedIn reports whether an error names one of the scope's API groups or webhooks, if it has any.
func (sc scope) isNamedIn(message string) bool {
	return len(sc.kinds)+len(sc.webhooks) == 0 ||
		slices.ContainsFunc(sc.kinds, func(kind schema.GroupKind) bool { return strings.Contains(message, kind.Group) }) ||
		slices.ContainsFunc(sc.webhooks, func(w Webhook) bool { return strings.Contains(message, `"`+w.Name+`"`) })
}

// touches reports whether an Application has an object of the scope, one of its kinds, or one that its webhooks admit.
func (sc scope) touches(s *State, application Application) bool {
	return slices.ContainsFunc(application.Resources, func(managed Object) bool {
		isManaged := func(o Object) bool {
			return o.Kind == managed.Kind && o.Namespace == managed.Namespace && o.Name == managed.Name
		}
		return slices.ContainsFunc(sc.objects, isManaged) ||
			slices.Contains(sc.kinds, managed.groupKind()) || slices.Contains(sc.kinds, schema.GroupKind{Group: managed.Group}) ||
			slices.ContainsFunc(sc.webhooks, func(w Webhook) bool { return s.admits(w, managed) })
	})
}

// admits reports whether a webhook's rules and namespaceSelector match an object, or its pods. An Application's status
// has no labels, so a webhook that looks at those is tied to an Application only by its error.
func (s *State) admits(w Webhook, o Object) bool {
	if selector := w.Match.ObjectSelector; selector != nil && selector.Size() > 0 {
		return false
	}
	if known, found := s.NamespaceLabels[o.Namespace]; found && w.Match.NamespaceSelector != nil {
		if selector, err := metav1.LabelSelectorAsSelector(w.Match.NamespaceSelector); err == nil && !selector.Matches(labels.Set(known)) {
			return false
		}
	}
	matches := func(group, resource string) bool {
		has := func(names []string, name string) bool {
			return slices.Contains(names, name) || slices.Contains(names, "*") || slices.Contains(names, "*/*")
		}
		return slices.ContainsFunc(w.Match.Rules, func(rule admissionv1.RuleWithOperations) bool {
			return has(rule.APIGroups, group) && has(rule.Resources, resource)
		})
	}
	makesPods := o.Group == "apps" || o.Group == "batch"
	i := slices.IndexFunc(s.Listed, func(kind ListedKind) bool { return kind.GroupKind == o.groupKind() })
	return i >= 0 && matches(o.Group, s.Listed[i].Resource) || makesPods && matches("", "pods")
}
