package diagnose

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// ManyObjects of one kind are worth weighing. They are a flood from floodObjects or floodBytes on.
	ManyObjects  = 1000
	floodObjects = 5000
	floodBytes   = 20 << 20
)

// ListedKind is what the list and the watch of one kind have shown.
type ListedKind struct {
	schema.GroupKind
	Resource string
	BuiltIn  bool
	// Bytes is the JSON of all its objects. Past the first page it is estimated from that page.
	Objects, Bytes int
	// Partial says that the list did not reach its end. OnlyMetadata says that Bytes counts no more than that.
	Partial, OnlyMetadata bool
	// Changes is how many a second the watch saw.
	Changes float64
	// Owners are the kinds that own any of its objects, and Roots the namespaces of those that have no owner.
	Owners sets.Set[schema.GroupKind]
	Roots  sets.Set[string]
	// Tracked says that an object has Argo CD's tracking annotation.
	Tracked bool
}

var heavyResource = Rule{
	ID:    "heavy-resource",
	Doc:   "One kind has so many objects that it makes Argo CD slow and large.",
	needs: []Input{InputWeights, InputDiscovery},
	check: func(p *ruleRun) {
		var uncounted []ListedKind
		for _, kind := range p.Listed {
			if kind.Objects >= floodObjects || kind.Objects >= ManyObjects && kind.Bytes >= floodBytes {
				p.report(schema.GroupResource{Group: kind.Group, Resource: kind.Resource}.String(), p.floodFinding(kind))
			} else if kind.Partial {
				uncounted = append(uncounted, kind)
			}
		}
		if len(uncounted) > 0 {
			p.gaps = append(p.gaps, fmt.Sprintf("%s could not be counted, such as %s", Counted(len(uncounted), "kind"), uncounted[0].GroupKind))
		}
	},
}

func (s *State) floodFinding(kind ListedKind) Finding {
	count, size := Counted(kind.Objects, "object"), "about "+Size(kind.Bytes)
	if kind.Partial {
		count = "at least " + count
	}
	if kind.Partial || kind.OnlyMetadata {
		size = "at least " + Size(kind.Bytes)
	}
	finding := Finding{
		Severity: Warning,
		Summary:  fmt.Sprintf("%s has %s", kind.GroupKind, count),
		Evidence: []string{"Each list of it takes " + size, fmt.Sprintf("It changes %.1f times a second", kind.Changes)},
		Impact:   "Argo CD lists it before it compares any Application and again every 10 minutes, and keeps an entry for each object.",
		Remedy: []Step{
			{Text: "Have whatever writes these objects keep fewer."},
			{Text: "Or see whether Argo CD can leave the kind out. On Argo CD's cluster, this prints the exclusions that are safe:", Command: "breakwater top"},
		},
	}
	// A large cluster has many Pods, and Argo CD cannot do without what it deploys.
	if kind.BuiltIn || kind.Tracked || slices.ContainsFunc(s.Applications, func(a Application) bool { return a.Manages(kind.GroupKind) }) {
		finding.Severity = Info
	}
	for _, crd := range s.CRDs {
		if crd.Group == kind.Group && crd.Kind == kind.Kind {
			finding.Objects = append(finding.Objects, crd.Object)
		}
	}
	return finding
}
