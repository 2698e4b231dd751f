// Package top ranks kinds by what they cost Argo CD, and works out which of them it can do without. It is pure.
//
// A kind is needed if an Application manages it in any cluster, or shows it in its tree. A tree holds whatever a
// managed object owns, at any depth, and under some projects the namespace's unmanaged objects too. No object is
// kept, so this goes by kinds: if Deployments are managed anywhere, every kind that a Deployment owns counts as shown.
// When in doubt, a kind is needed.
package top

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"breakwater.dev/breakwater/internal/diagnose"
	"breakwater.dev/breakwater/internal/printable"
)

// Cluster is what the survey found in one cluster.
type Cluster struct {
	Name string `json:"name"`
	// Server is its address in Argo CD.
	Server string `json:"-"`
	// Reason is empty unless it could not be read.
	Reason string `json:"reason,omitempty"`
	// Uncounted says which lists did not end.
	Uncounted string `json:"uncounted,omitempty"`
	// Doubt says why no kind can safely be excluded there, although it was read.
	Doubt        string                 `json:"doubt,omitempty"`
	Kinds        []diagnose.ListedKind  `json:"-"`
	Applications []diagnose.Application `json:"-"`
}

// ArgoCD is the installation whose clusters were read.
type ArgoCD struct {
	// Applications has those of all its clusters.
	Applications []diagnose.Application
	// Whole says that none of its clusters was left out.
	Whole bool
	// Exclusions is the text of resource.exclusions.
	Exclusions string
}

// Use says why Argo CD needs a kind.
type Use string

// The uses.
const (
	// Managed: an Application deploys it.
	Managed Use = "managed"
	// Tree: its objects show in a tree. Leaf: they do, and own nothing themselves.
	Tree Use = "tree"
	Leaf Use = "leaf"
	// Kept: it is Kubernetes' or Argo CD's own, which Argo CD reads for itself or the next commit may need.
	Kept Use = "built-in"
	// Unknown: its list did not end, or there are no Applications to go by.
	Unknown Use = "unknown"
	Unused  Use = "none"
)

// Cost is what Argo CD spends on a kind, or on several.
type Cost struct {
	Objects int `json:"objects"`
	// Bytes is the JSON that one list reads.
	Bytes            int     `json:"bytes"`
	ChangesPerSecond float64 `json:"changesPerSecond"`
}

func (c *Cost) add(other Cost) {
	c.Objects, c.Bytes, c.ChangesPerSecond = c.Objects+other.Objects, c.Bytes+other.Bytes, c.ChangesPerSecond+other.ChangesPerSecond
}

func costOf(kind diagnose.ListedKind) Cost { return Cost{kind.Objects, kind.Bytes, kind.Changes} }

// Kind is one row, summed over the clusters.
type Kind struct {
	Group string `json:"group"`
	Kind  string `json:"kind"`
	Cost
	// AtLeast says that a list did not end, or that Bytes counts only metadata, as for Secrets.
	AtLeast  bool `json:"atLeast,omitempty"`
	Clusters int  `json:"clusters"`
	Use      Use  `json:"use"`
	// Applications counts those that manage it.
	Applications int `json:"applications"`
}

func (k Kind) groupKind() schema.GroupKind { return schema.GroupKind{Group: k.Group, Kind: k.Kind} }

// Report is the outcome of top. Its JSON form is versioned.
type Report struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Subject    string    `json:"subject"`
	Notes      []string  `json:"notes,omitempty"`
	Clusters   []Cluster `json:"clusters"`
	Total      Cost      `json:"total"`
	// Kinds has those with an object or a change, the costliest first.
	Kinds []Kind `json:"kinds"`
	// Exclusions changes no Application's status or tree. WithLeaves adds the kinds whose loss changes only trees.
	Exclusions *Proposal `json:"exclusions,omitempty"`
	WithLeaves *Proposal `json:"exclusionsWithLeaves,omitempty"`

	// judged says that Argo CD's Applications are known.
	judged bool
}

// New ranks the kinds of the clusters. argo is nil if no Argo CD was found, or its Applications could not be read.
func New(subject string, clusters []Cluster, argo *ArgoCD, order Order) (Report, error) {
	report := Report{APIVersion: "breakwater.dev/v1alpha1", Kind: "TopReport", Subject: printable.Line(subject), Clusters: clusters, Kinds: []Kind{}, judged: argo != nil}
	uses := usesOf(clusters, argo)
	rows := map[schema.GroupKind]Kind{}
	for _, cluster := range clusters {
		for _, listed := range cluster.Kinds {
			if listed.Objects == 0 && listed.Changes == 0 {
				continue
			}
			row := rows[listed.GroupKind]
			row.Group, row.Kind, row.Use, row.Applications = listed.Group, listed.Kind, uses.of(listed.GroupKind), uses.managers[listed.GroupKind]
			row.Clusters, row.AtLeast = row.Clusters+1, row.AtLeast || listed.Partial || listed.OnlyMetadata
			row.add(costOf(listed))
			report.Total.add(costOf(listed))
			rows[listed.GroupKind] = row
		}
	}
	report.Kinds = append(report.Kinds, slices.SortedFunc(maps.Values(rows), order.compare)...)
	if argo == nil {
		return report, nil
	}
	for i, cluster := range clusters {
		if at := slices.IndexFunc(cluster.Applications, func(a diagnose.Application) bool { return a.Uncompared }); at >= 0 {
			clusters[i].Doubt = cmp.Or(cluster.Doubt, "Argo CD has not compared "+cluster.Applications[at].Name+", so what that manages is not known")
		}
	}
	var err error
	if report.Exclusions, err = report.propose(argo, Unused); err != nil {
		return report, err
	}
	if slices.ContainsFunc(report.Kinds, func(k Kind) bool { return k.Use == Leaf && k.matters() }) {
		report.WithLeaves, err = report.propose(argo, Unused, Leaf)
	}
	return report, err
}

// uses is what is known of the kinds in all clusters together, since resource.exclusions is one setting.
type uses struct {
	judged                                   bool
	managers                                 map[schema.GroupKind]int
	tracked, shown, owning, unfinished, kept sets.Set[schema.GroupKind]
}

// impliedOwner is the parent that Argo CD gives objects with no ownerReferences, apart from those of kinds that are always kept.
func impliedOwner(kind schema.GroupKind) (owner schema.GroupKind, found bool) {
	owner, found = map[schema.GroupKind]schema.GroupKind{
		{Kind: "Endpoints"}: {Kind: "Service"},
		{Group: "operators.coreos.com", Kind: "ClusterServiceVersion"}: {Group: "operators.coreos.com", Kind: "OperatorGroup"},
	}[kind]
	return owner, found
}

func isKept(kind diagnose.ListedKind) bool {
	// Kubernetes makes these by itself, and Argo CD's own manifests exclude them from 3.0 on.
	derived := []string{"Endpoints", "EndpointSlice", "CertificateSigningRequest"}
	return kind.BuiltIn && !slices.Contains(derived, kind.Kind) ||
		kind.Group == "argoproj.io" && slices.Contains([]string{"Application", "ApplicationSet", "AppProject"}, kind.Kind)
}

func usesOf(clusters []Cluster, argo *ArgoCD) uses {
	newSet := sets.New[schema.GroupKind]
	u := uses{judged: argo != nil, managers: map[schema.GroupKind]int{}, tracked: newSet(), shown: newSet(), owning: newSet(), unfinished: newSet(), kept: newSet()}
	for _, application := range cmp.Or(argo, &ArgoCD{}).Applications {
		kinds := newSet()
		for _, object := range application.Resources {
			kinds.Insert(schema.GroupKind{Group: object.Group, Kind: object.Kind})
		}
		for kind := range kinds {
			u.managers[kind]++
		}
	}
	children := map[schema.GroupKind][]schema.GroupKind{}
	for _, cluster := range clusters {
		for _, kind := range cluster.Kinds {
			owners := kind.Owners.UnsortedList()
			if owner, found := impliedOwner(kind.GroupKind); found {
				owners = append(owners, owner)
			}
			for _, owner := range owners {
				children[owner] = append(children[owner], kind.GroupKind)
				u.owning.Insert(owner)
			}
			if kind.Tracked {
				u.tracked.Insert(kind.GroupKind)
			}
			if kind.Partial {
				u.unfinished.Insert(kind.GroupKind)
			}
			if isKept(kind) {
				u.kept.Insert(kind.GroupKind)
			}
			if slices.ContainsFunc(cluster.Applications, func(a diagnose.Application) bool {
				return a.ShowsOrphans && a.Namespace != "" && kind.Roots.Has(a.Namespace)
			}) {
				u.shown.Insert(kind.GroupKind)
			}
		}
	}
	// Argo CD gives a Secret or a PersistentVolumeClaim a parent by other marks, which are not read.
	inferred := []schema.GroupKind{{Kind: "Secret"}, {Kind: "PersistentVolumeClaim"}}
	pending := slices.Concat(slices.Collect(maps.Keys(u.managers)), u.tracked.Union(u.shown).Union(u.unfinished).UnsortedList(), inferred)
	for ; len(pending) > 0; pending = pending[1:] {
		for _, child := range children[pending[0]] {
			if !u.shown.Has(child) {
				u.shown.Insert(child)
				pending = append(pending, child)
			}
		}
	}
	return u
}

func (u uses) of(kind schema.GroupKind) Use {
	switch {
	case u.managers[kind] > 0, u.tracked.Has(kind):
		return Managed
	case !u.judged, u.unfinished.Has(kind):
		return Unknown
	case u.shown.Has(kind) && (u.owning.Has(kind) || u.kept.Has(kind)):
		return Tree
	case u.shown.Has(kind):
		return Leaf
	case u.kept.Has(kind):
		return Kept
	}
	return Unused
}
